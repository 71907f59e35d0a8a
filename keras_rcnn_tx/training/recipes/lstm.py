"""How the recurrent translator is trained."""

from keras_rcnn_tx.data import Tokenizer
from keras_rcnn_tx.models import LSTMTranslator
from keras_rcnn_tx.training.recipes.translator import TranslatorRecipe


class LSTMRecipe(TranslatorRecipe):
    kind = LSTMTranslator
    sizes = ("width", "dropout")

    def new_model(self, tokenizer: Tokenizer) -> LSTMTranslator:
        size = self.plan.architecture  # Twice the width gives it about the Transformer's weights.
        return LSTMTranslator(
            tokenizer, width=2 * size["width"], dropout=size["embedding_dropout"], seed=self.seed
        )

    def learning_rate(self, model: LSTMTranslator) -> float:
        return 3e-3 * (256 / model.width) ** 0.75 if self.is_new else super().learning_rate(model)

"""`python -m keras_rcnn_tx`."""

from keras_rcnn_tx.cli import main

if __name__ == "__main__":
    raise SystemExit(main())

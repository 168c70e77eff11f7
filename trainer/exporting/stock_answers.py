"""The program that `FreshProcess` runs. It imports nothing of fullpass, and answers with exports as any user would."""

import importlib
import os
import pickle
import sys


def main() -> None:
    requests, replies = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # where `tf.print` cannot spoil a reply
    # TensorFlow would import Keras, which doubles the time, and which no export needs.
    sys.modules["keras"] = None  # type: ignore[assignment]
    import tensorflow as tf

    del sys.modules["keras"]
    while requests.peek():
        folder, needs, calls = pickle.load(requests)
        try:
            for module in needs:
                importlib.import_module(module)
            loaded = tf.saved_model.load(folder)
            answers = (loaded.signatures["serving_default"](**tf.nest.map_structure(tf.constant, c)) for c in calls)
            reply = tf.nest.map_structure(lambda tensor: tensor.numpy(), list(answers))
        except Exception as error:
            reply = str(error)
        loaded = None
        pickle.dump(reply, replies)
        replies.flush()
    os._exit(0)  # taking TensorFlow down takes seconds


if __name__ == "__main__":
    main()

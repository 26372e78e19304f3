"""keras-mxnet: convolutional and recurrent networks, whose batch size is unknown, predict and train as on MXNet."""

import collections.abc
import os
import tempfile

import numpy as np
from harness import IS_REMX, check

if not IS_REMX:
    # Keras looks for this where Python had it before 3.10. `remx run` puts it there.
    collections.Iterable = collections.abc.Iterable
# Importing Keras reads its settings from this folder, or writes them there.
with tempfile.TemporaryDirectory() as os.environ["KERAS_HOME"]:
    import keras
    from keras import layers

PICTURE = (8, 8, 2)
SEQUENCE = (5, 3)
NETWORKS = {
    "convolutions": lambda: [
        layers.Conv2D(4, 3, padding="same", activation="relu", input_shape=PICTURE),
        layers.MaxPooling2D(),
        layers.ZeroPadding2D(),
        layers.Conv2D(4, 3, strides=2, padding="same"),
        layers.BatchNormalization(),
        layers.Flatten(),
    ],
    "upsampling": lambda: [
        layers.AveragePooling2D(input_shape=PICTURE),
        layers.Conv2DTranspose(3, 3, strides=2, activation="tanh"),
        layers.UpSampling2D(),
        layers.Conv2D(4, 2, padding="same"),
        layers.GlobalAveragePooling2D(),
    ],
    "Conv1D": lambda: [
        layers.Conv1D(4, 2, padding="causal", activation="relu", input_shape=SEQUENCE),
        layers.MaxPooling1D(),
        layers.GlobalMaxPooling1D(),
    ],
    "SimpleRNN": lambda: [layers.SimpleRNN(4, input_shape=SEQUENCE, unroll=True)],
    "GRU": lambda: [layers.GRU(4, input_shape=SEQUENCE, unroll=True)],
    "LSTM": lambda: [layers.LSTM(4, input_shape=SEQUENCE, unroll=True)],
    "LSTM in a loop": lambda: [layers.LSTM(4, input_shape=SEQUENCE)],
    "Bidirectional": lambda: [layers.Bidirectional(layers.LSTM(4), input_shape=SEQUENCE)],
}

for number, (name, make_layers) in enumerate(NETWORKS.items()):
    random = np.random.RandomState(0)
    model = keras.Sequential([*make_layers(), layers.Dense(3, activation="softmax")])
    optimizer = keras.optimizers.Adam(0.01) if number % 2 else keras.optimizers.SGD(0.05, momentum=0.9)
    model.compile(optimizer, "categorical_crossentropy")
    model.set_weights([random.normal(0, 0.2, old.shape) if old.ndim > 1 else old for old in model.get_weights()])
    inputs = random.normal(size=(6, *model.input_shape[1:]))
    labels = np.eye(3)[random.randint(3, size=6)]
    check(f"Keras's {name}", [float(model.train_on_batch(inputs, labels)) for _ in range(4)])
    check(f"Keras's {name}, predictions", model.predict(inputs[:2]).ravel().tolist())

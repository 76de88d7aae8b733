"""The same nets and training steps in stock Keras and in PyTorch, each written as its users would."""

import numpy as np
from turns import Clock


def stock_keras(name: str, images: np.ndarray, labels: np.ndarray, batch_size: int, dtype: str) -> None:
    import keras
    import tensorflow as tf
    from keras import layers

    def conv_bn(x, filters, stride=1):
        x = layers.Conv2D(filters, 3, stride, "same", use_bias=False, kernel_regularizer=keras.regularizers.L2(5e-5))(x)
        return layers.BatchNormalization(momentum=0.9, epsilon=1e-5)(x)

    def augment(image, label):
        image = tf.image.random_crop(tf.pad(image, [(4, 4), (4, 4), (0, 0)]), image.shape)
        return tf.image.random_flip_left_right(image), label

    clock, depth = Clock(batch_size), int(name.removeprefix("resnet"))
    keras.config.set_dtype_policy("float32" if dtype == "float32" else f"mixed_{dtype}")
    if depth == 50:
        model = keras.applications.ResNet50(weights=None, classes=10)
    else:
        inputs = keras.Input(images.shape[1:])
        x = layers.ReLU()(conv_bn(layers.Rescaling(1 / 64, -2)(inputs), 16))
        for filters in np.repeat([16, 32, 64], (depth - 2) // 6).tolist():
            extra = filters - x.shape[-1]
            branch = conv_bn(layers.ReLU()(conv_bn(x, filters, 2 if extra else 1)), filters)
            shortcut = keras.ops.pad(x[:, ::2, ::2], [(0, 0)] * 3 + [(extra // 2, extra // 2)]) if extra else x
            x = layers.ReLU()(layers.Add()([shortcut, branch]))
        model = keras.Model(inputs, layers.Dense(10, "softmax", dtype="float32")(layers.GlobalAveragePooling2D()(x)))
    dataset = tf.data.Dataset.from_tensor_slices((images, labels)).shuffle(len(labels)).repeat()
    dataset = dataset.map(augment, tf.data.AUTOTUNE).batch(batch_size, drop_remainder=True).prefetch(tf.data.AUTOTUNE)
    model.compile(keras.optimizers.SGD(0.01, 0.9), "sparse_categorical_crossentropy", metrics=["accuracy"])
    tick = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: clock())
    model.fit(dataset, steps_per_epoch=10**6, callbacks=[tick], verbose=0, shuffle=False)


def torch_resnet(name: str):
    """`resnet50`, or a CIFAR net such as `resnet20` or `resnetv2_110`."""
    import torch
    import torchvision
    from torch import nn
    from torch.nn import functional as f

    is_v2, depth = "v2" in name, int(name.removeprefix("resnet").removeprefix("v2_"))

    def conv(before, after, stride=1):
        return nn.Conv2d(before, after, 3, stride, 1, bias=False)

    def activation(width):
        return nn.BatchNorm2d(width), nn.ReLU(True)

    class Unit(nn.Module):
        def __init__(self, before, after):
            super().__init__()
            self.extra = after - before
            convs = conv(before, after, 2 if self.extra else 1), *activation(after), conv(after, after)
            self.branch = (
                nn.Sequential(*activation(before), *convs) if is_v2 else nn.Sequential(*convs, nn.BatchNorm2d(after))
            )

        def forward(self, x):
            shortcut = f.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, self.extra // 2, self.extra // 2)) if self.extra else x
            total = self.branch(x).add_(shortcut)
            return total if is_v2 else total.relu_()

    if depth == 50:
        net = torchvision.models.resnet50(num_classes=10)
    else:
        widths = [16, *np.repeat([16, 32, 64], (depth - 2) // 6).tolist()]
        head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)
        units = list(map(Unit, widths, widths[1:]))
        net = nn.Sequential(conv(3, 16), *([*units, *activation(64)] if is_v2 else [*activation(16), *units]), *head)
    return net.to(memory_format=torch.channels_last)


def torch_batches(images: np.ndarray, shift: int):
    """A function from the numbers of some images to their shifted and mirrored pixels, as one gather."""
    import torch

    padded, pixels = (
        torch.as_tensor(np.pad(images, [(0, 0), *[(shift, shift)] * 2, (0, 0)], "reflect")),
        torch.arange(images.shape[1]),
    )

    def batch(chosen):
        rows, columns = pixels + torch.randint(2 * shift + 1, (2, len(chosen), 1))
        columns = torch.where(torch.rand(len(chosen), 1) < 0.5, columns.flip(1), columns)
        return padded[chosen[:, None, None], rows[:, :, None], columns[:, None, :]].permute(0, 3, 1, 2) / 64 - 2

    return batch


def pytorch(
    name: str,
    images: np.ndarray,
    labels: np.ndarray,
    batch_size: int,
    dtype: str,
    compiler: str | None,
    device: str = "cpu",
) -> None:
    """Channels last, autocast and the fused optimiser. The images are on the device from the start."""
    import torch

    torch.set_default_device(device)
    torch.backends.cudnn.benchmark = True
    batch, targets = torch_batches(images, 4), torch.as_tensor(labels)
    clock, between_looks = Clock(batch_size), 1 if device == "cpu" else 20
    net = torch_resnet(name)
    optimizer = torch.optim.SGD(net.parameters(), 0.01, 0.9, weight_decay=1e-4, fused=True)
    forward = torch.compile(net, backend=compiler) if compiler else net
    while True:
        for _ in range(between_looks):
            chosen = torch.randint(len(targets), (batch_size,))
            with torch.autocast(device, getattr(torch, dtype), enabled=dtype != "float32"):
                loss = torch.nn.functional.cross_entropy(forward(batch(chosen)), targets[chosen])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        loss.item()  # waits for the device
        clock(between_looks)

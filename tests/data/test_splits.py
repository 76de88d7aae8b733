"""The split as a pure function: look-alikes and groups on one side, and each class on both."""

import numpy as np
import pytest
from helpers import scenes, split_of, static
from hypothesis import given
from hypothesis import strategies as st

import keras_resnets as kr
from keras_resnets.data import holdout
from keras_resnets.images import identity
from keras_resnets.metadata import Seen
from keras_resnets.training.summary import summary

SEEDS = st.integers(0, 2**32)


def held_out(images, labels, validation=0.0, **options):
    return split_of(kr.load_data((images, labels), **options), validation).is_held_out


@given(SEEDS, st.lists(st.integers(1, 30), min_size=2, max_size=6).filter(lambda counts: max(counts) > 1))
def test_groups_stay_whole_each_class_is_on_both_sides_and_the_share_is_near(seed, counts):
    random = np.random.default_rng(seed)
    groups = np.repeat(np.arange(sum(counts)), random.integers(1, 7, sum(counts)))
    labels, images = np.repeat(np.arange(len(counts)), counts)[groups], static(len(groups), 2, seed)
    held = held_out(images, labels, group=groups)
    assert not set(groups[held]) & set(groups[~held])
    for label, count in enumerate(counts):
        own = held[labels == label]
        assert (own.any(), own.all()) == (count > 1, False)
        assert abs(own.sum() - 0.2 * len(own)) <= 6
    order = random.permutation(len(labels))
    assert (held_out(images[order], labels[order], 0.1, group=groups[order]) == held[order]).all()
    assert (held_out(images, len(counts) - 1 - labels, group=groups) == held).all()


@given(SEEDS, st.integers(2, 4), st.lists(st.sampled_from(["add", "rename", "copy"]), max_size=5))
def test_no_image_is_on_both_sides_and_few_move_as_photos_are_added_renamed_and_copied(seed, classes, events):
    random = np.random.default_rng(seed)
    images, labels = static(100 * classes, 2, seed), np.arange(100 * classes) % classes
    before = {}
    for event in ["rename", *events]:
        if event == "rename":  # a name decides only the place in the listing
            order = random.permutation(len(labels))
            images, labels = images[order], labels[order]
        else:  # a copy may even be put into another class
            more = static(9, 2, random) if event == "add" else images[random.choice(len(images), 9)]
            images, labels = np.concatenate([more, images]), np.concatenate([random.choice(classes, 9), labels])
        manifest = kr.load_data((images, labels)).scanned()
        splits = [holdout.for_training(manifest, Seen(), share) for share in (0, 0.1)] + [holdout.for_search(manifest)]
        assert all(sum(split.counts.values()) == len(labels) for split in splits)
        found = {pair for split in splits for pair in zip(map(bytes, images), split.is_held_out, strict=True)}
        sides = dict(found)
        assert len(found) == len(sides)
        assert sum(sides[image] != side for image, side in before.items()) <= (0 if event == "rename" else 12)
        before = sides


@given(SEEDS, st.lists(st.integers(1, 4), min_size=2, max_size=5).filter(lambda sizes: max(sizes) > 1))
def test_a_tiny_set_keeps_each_class_and_holds_something_out(seed, sizes):
    labels = np.tile(np.repeat(np.arange(len(sizes)), sizes), 2)
    held = held_out(np.tile(static(len(labels) // 2, 2, seed), (2, 1, 1, 1)), labels)
    assert set(labels[~held]) == set(labels)
    assert held.any() and (held[: len(held) // 2] == held[len(held) // 2 :]).all()


@given(SEEDS)
def test_each_of_several_labels_trains_and_groups_of_mixed_classes_stay_whole(seed):
    random = np.random.default_rng(seed)
    labels = (random.random((200, 8)) < [0.5, 0.3, 0.1, 0.05, 0.02, 0.01, 0.005, 0.005]).astype(np.uint8)
    groups = random.integers(70, size=200)
    held = held_out(static(200, 2, seed), labels, task="multilabel", group=groups)
    assert (labels[~held].any(axis=0) == labels.any(axis=0)).all()
    assert labels[held][:, :3].any(axis=0).all()
    assert not set(groups[held]) & set(groups[~held])
    assert 0.1 < held.mean() < 0.33


@given(st.lists(st.tuples(st.integers(0, 39), st.integers(0, 11)), min_size=20, max_size=60))
def test_groups_and_copies_never_stand_on_both_sides(pairs):
    numbers, groups = np.array(pairs).T
    manifest = kr.load_data((static(40)[numbers], numbers % 2), group=groups).scanned()
    manifest = holdout.hold_out(manifest, "test", 0.3, Seen())
    held, trains = manifest.is_held_out, manifest.splits == "train"
    assert not set(groups[held]) & set(groups[trains])
    assert not set(numbers[held]) & set(numbers[trains])


def test_a_group_keeps_its_side_when_it_grows_and_is_not_held_out_once_learned():
    images, groups = static(200), np.arange(200) % 50
    few, all_ = (kr.load_data((images[:n], groups[:n] % 2), group=groups[:n]) for n in (100, 200))
    held = split_of(few).is_held_out
    assert held.sum() == 20
    assert np.array_equal(split_of(all_).is_held_out, np.tile(held, 2))
    learned = Seen({"train": all_.scanned().digests[[first := held.argmax()]]})
    assert not split_of(all_, seen=learned).is_held_out[groups == groups[first]].any()


def test_a_fifth_of_numbers_to_predict_is_held_out():
    assert held_out(static(5000, 2), np.arange(5000) / 7, task="regression").sum() == 1000


def test_look_alikes_stay_on_one_side_and_a_given_splits_do_not_train():
    photos = scenes(40)
    shots, labels = np.concatenate([(photos * light).astype(np.uint8) for light in (0.6, 0.8, 1)]), np.arange(120) % 2
    held = held_out(shots, labels).reshape(3, 40)
    assert held.sum() == 24 and (held == held[0]).all()
    data = kr.load_data(((shots[:40], labels[:40]), (shots[110:], labels[110:])))
    assert split_of(data).counts == {"train": 30, "test": 10}
    whole = holdout.for_training(data.scanned(), Seen(), 0, stays_whole=True)
    assert whole.counts == {"train": 40, "test": 10}
    assert not whole.is_seen(whole.seen())[40:].any()
    assert list(summary(data, whole))[-1] == "No images are exact copies of others."  # it has look-alikes


@pytest.mark.parametrize("frame", [np.zeros((48, 48, 3), np.uint8), scenes(1)[0]], ids=["black", "a chart"])
def test_one_frame_in_most_groups_does_not_join_them(frame):
    images, groups = scenes(200, seed=1), np.arange(200) // 5
    images[:160:5] = frame
    manifest = split_of(kr.load_data((images, groups % 2), group=groups))
    assert manifest.counts["test"] == 40
    assert not set(manifest.digests[manifest.is_held_out]) & set(manifest.digests[manifest.splits == "train"])


def test_a_video_that_chains_together_gets_a_usable_split_and_a_note(capsys):
    keys, steps = scenes(12).astype(float), np.linspace(0, 10.99, 150)
    frames = np.stack([keys[int(t)] * (1 - t % 1) + keys[int(t) + 1] * (t % 1) for t in steps]).astype(np.uint8)
    data = frames, np.arange(150) % 2
    run = kr.train(data, "resnet8", image_size=8, epochs=1)
    assert "would chain most of the images" in capsys.readouterr().err
    assert 15 <= run.record["results"]["test"]["images"] == kr.evaluate(run.model, data).images <= 50


def signature_of(image):
    return identity.signature(identity.thumbnail(image))


def test_an_image_that_says_nothing_or_is_too_small_has_no_signature():
    ramp = np.broadcast_to(np.arange(64, dtype=np.uint8)[:, None, None], (64, 64, 3))
    dark = np.random.default_rng(0).integers(3, size=(64, 64, 3), dtype=np.uint8)
    assert not any(signature_of(image).any() for image in (ramp, dark, scenes(1, 31)[0]))
    assert np.unpackbits(signature_of(scenes(1, 32)[0])).sum() == 128


def test_a_digest_is_what_stored_models_hold():
    pixels = (np.arange(48).reshape(4, 4, 3) * 5).astype(np.uint8)
    assert (identity.digest(pixels), identity.digest(pixels[..., :1])) == (451056583425564983, 3729076030343622539)


@pytest.mark.parametrize(("most_pairs", "bits"), [(1e9, 64), (0, 23)], ids=["exact", "hashed"])
def test_the_search_finds_the_pairs_that_numpy_does(most_pairs, bits, monkeypatch):
    monkeypatch.setattr(identity, "_MOST_PAIRS", most_pairs)
    random = np.random.default_rng(0)
    originals = random.integers(256, size=(200, 32), dtype=np.uint8)
    flips = random.random((200, 256)).argsort(axis=1) < random.integers(bits + 1, size=(200, 1))
    signatures = np.concatenate([originals, originals ^ np.packbits(flips, axis=1)])
    distances = np.bitwise_count(signatures[:, None] ^ signatures).sum(axis=2)
    first, second, found = identity.near_pairs(signatures)
    assert (found == distances[first, second]).all()
    pairs = {frozenset(pair) for pair in zip(first.tolist(), second.tolist(), strict=True) if pair[0] != pair[1]}
    assert pairs == {frozenset((n, n + 200)) for n in range(200)}
    assert (
        identity.look_like(signatures[200:], originals[:50], identity.THRESHOLD).tolist() == [True] * 50 + [False] * 150
    )

"""Saving and reading a model's two files, which may be damaged or hostile."""

import errno
import json
import logging
import os
import shutil
import zlib
from unittest import mock

import chex
import jax
import numpy as np
import pytest
from safetensors.numpy import load_file

from drnn_jax import InputError
from drnn_jax.store.folder import Description, read_folder, save_model
from drnn_jax.store.weights import Weights, checksum, encode_weights, read_weights
from tests.promises.archives import saved_models

PARAMS = {"a": {"kernel": np.arange(6, dtype=np.float32).reshape(2, 3).T, "scale": np.float32(2)}, "a.b": np.ones(1)}


@pytest.fixture
def folder(tmp_path):
    save_model(tmp_path / "model", Description({"words": ["yes", "no"]}), PARAMS)
    return tmp_path / "model"


def test_a_model_is_two_files_that_other_programs_can_read(folder):
    assert sorted(path.name for path in folder.glob("[!.]*")) == ["model.json", "model.safetensors"]
    np.testing.assert_array_equal(load_file(folder / "model.safetensors")["a/kernel"], PARAMS["a"]["kernel"])
    chex.assert_trees_all_equal(read_folder(folder)[1], PARAMS, strict=True)
    with pytest.raises(InputError, match="holds a model already"):
        save_model(folder, Description({}), PARAMS)


def test_the_checksum_takes_the_arrays_in_the_order_that_jax_does():
    tree = PARAMS | {"empty": {}, "none": None, "list": [np.zeros(2), np.ones(2)]}
    of_each = [zlib.crc32(leaf.tobytes()).to_bytes(4) for leaf in jax.tree.leaves(tree)]
    assert checksum(tree) == zlib.crc32(b"".join(of_each))


def test_a_save_that_fails_leaves_no_model_and_can_be_repeated(tmp_path):
    description = Description({}, {"encoder/fixed": b"fixed"})
    for writes in range(3):
        outcomes = [None] * writes + [OSError(errno.ENOSPC, "full")]
        with mock.patch("os.fsync", side_effect=outcomes), pytest.raises(OSError, match="full"):
            save_model(tmp_path, description, PARAMS)
        with pytest.raises(InputError):
            read_folder(tmp_path)
    save_model(tmp_path, description, PARAMS)
    chex.assert_trees_all_equal(read_folder(tmp_path)[1], PARAMS)


def test_every_truncation_and_every_changed_byte_of_the_weights_is_refused(folder):
    path = folder / "model.safetensors"
    whole = path.read_bytes()
    for place, byte in enumerate(whole):
        for content in (whole[:place], whole[:place] + bytes([byte ^ 1]) + whole[place + 1 :]):
            path.write_bytes(content)
            with pytest.raises(InputError, match="damaged"):
                read_weights(path)


def tensor(dtype, shape, size):
    return {"x": {"dtype": dtype, "shape": shape, "data_offsets": [0, size]}}


@pytest.mark.parametrize(
    ("header", "size"),
    [
        (tensor("F32", [2**62, 4], 0), 0),
        (tensor("F32", [0, 2**63], 0), 0),
        (tensor("F32", [1] * 99, 4), 4),
        (tensor("F32", [2**40], 2**42), 4),
        (tensor("U8", [2**64 - 1], 2**64 - 1), 4),
        (tensor("BF16", [2], 4), 4),
        *[({"__metadata__": {"drnn_jax": text}}, 0) for text in ("[]", "7", "{}", "[" * 9999)],
        ({"__metadata__": None}, 0),
    ],
    ids=lambda value: str(value)[:60],
)
def test_an_impossible_header_is_refused(tmp_path, header, size):
    text = json.dumps(header).encode()
    (tmp_path / "file").write_bytes(len(text).to_bytes(8, "little") + text + bytes(size))
    with pytest.raises(InputError, match="damaged"):
        read_weights(tmp_path / "file")


@pytest.mark.parametrize("names", [["a", "a/b"], ["a", "a/b/c"], ["a/" * 5000]], ids=["child", "grandchild", "deep"])
def test_names_that_form_no_tree_are_refused_despite_a_right_checksum(tmp_path, names):
    (tmp_path / "file").write_bytes(encode_weights(Weights(dict.fromkeys(names, np.ones(1)), "id", 0)))
    with pytest.raises(InputError, match="damaged"):
        read_weights(tmp_path / "file")


def test_a_pipe_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "file")
    with pytest.raises(InputError, match="missing"):
        read_weights(tmp_path / "file")


def test_the_weights_of_another_model_are_refused_although_their_shapes_fit(folder, tmp_path):
    save_model(tmp_path / "other", Description({"words": ["no", "yes"]}), PARAMS)
    shutil.copy(tmp_path / "other/model.safetensors", folder)
    with pytest.raises(InputError, match="of different models"):
        read_folder(folder)


@pytest.mark.parametrize(("text", "message"), [("{", "damaged"), ('{"format_version": 99}', "newer format")])
def test_a_damaged_or_newer_description_is_named(tmp_path, text, message):
    (tmp_path / "model.json").write_text(text)
    with pytest.raises(InputError, match=message):
        read_folder(tmp_path)


def test_a_description_may_be_reformatted_but_not_edited(folder):
    path = folder / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()), indent=2, sort_keys=True))
    read_folder(folder)
    path.write_text(path.read_text().replace('"yes"', '"ja"'))
    with pytest.raises(InputError, match="damaged or was edited"):
        read_folder(folder)


def test_reading_format_1_leaves_logging_for_the_user_to_configure():
    with mock.patch.object(logging.root, "handlers", []):
        read_folder(saved_models(1) / "gru")
        assert not logging.root.handlers


def test_a_damaged_or_mismatched_folder_of_format_1_is_refused(tmp_path, capfd):
    folder = shutil.copytree(saved_models(1) / "gru", tmp_path / "model")
    for marker in folder.rglob("commit_success.txt"):  # Some ways of copying a folder drop empty files.
        marker.unlink()
    read_folder(folder)
    shutil.copy(saved_models(1) / "base/model.json", folder)
    with pytest.raises(InputError, match="of different models"):
        read_folder(folder)
    for path in folder.glob("checkpoints/*/model/**/d/*"):
        path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match="this checkpoint is damaged"):
        read_folder(folder)
    assert capfd.readouterr().err == ""

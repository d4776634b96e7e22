"""`tightbox pack`."""

from __future__ import annotations

from pathlib import Path

import click

from ..bundles.graphs import PRECISIONS
from ..bundles.manifest import MANIFEST, read_bundle
from ..errors import InputError, require_extra
from ..refiner import Refiner
from ..system.replacing import check_apart, file_path
from .options import MODEL, OUTPUT, prior_option, read_prior


@click.command()
@click.argument("bundle", type=MODEL, required=False)
@click.option("--out", type=OUTPUT, required=True, metavar="NAME.onnx", help="The file to write.")
@prior_option("a mix of all three")
@click.option(
    "--precision",
    type=click.Choice(PRECISIONS),
    default="fp32",
    show_default=True,
    help="The networks' number format. Use fp16 only on a GPU. Boxes are fp32 in either.",
)
@click.option("--test-vectors", is_flag=True, help="Also write NAME.vectors/: images, boxes and the file's outputs.")
@click.option("--trtexec", is_flag=True, help="Also write NAME.trtexec/build.sh, which builds a TensorRT engine.")
@click.option("--triton", is_flag=True, help="Also write NAME.triton/, a model repository for Triton.")
@click.option("--overwrite", is_flag=True, help="Replace an existing file that --out names, and those folders.")
def pack(
    bundle: Path | None,
    out: str,
    prior: str | None,
    precision: str,
    test_vectors: bool,
    trtexec: bool,
    triton: bool,
    overwrite: bool,
) -> None:
    """Write one ONNX file that does all of 'tightbox refine'.

    The file needs no Python and no plugin, so it runs in C++, a browser, Triton or TensorRT. Its inputs are image
    (uint8 RGB, H x W x 3) and boxes (float32 xyxy pixels, N x 4). Its outputs are refined, quality and changed.

    BUNDLE is a model folder from 'tightbox export'. The default is the model that ships with tightbox.

    \b
    Examples:
      tightbox pack --out refine.onnx
      tightbox pack my-bundle --prior prior.json --precision fp16 --out refine.onnx --trtexec
    """
    with require_extra("pack"):
        from ..packing.graph_backend import GraphBackend
        from ..packing.job import write_packed

    file, source = file_path(out, "--out"), read_bundle(bundle)
    if file.suffix.lower() != ".onnx":
        raise InputError(f"--out {out!r} must end in .onnx; give a name such as refine.onnx")
    inputs = [source.folder / name for name in (MANIFEST, *(name for name, _ in source.graphs.values()))]
    check_apart(file, inputs if prior is None else [*inputs, Path(prior)], "--out")
    refiner = Refiner(bundle, GraphBackend(source, precision))  # It only looks up the prior, so it needs no runtime.
    wanted = [kind for kind, asked in {"vectors": test_vectors, "trtexec": trtexec, "triton": triton}.items() if asked]
    for path in write_packed(
        source, refiner.find_prior(read_prior(prior, refiner)), precision, file, wanted, overwrite
    ):
        click.echo(path)

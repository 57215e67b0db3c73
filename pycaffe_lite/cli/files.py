"""`draw`, `export` and `upgrade`: commands that turn one file into another."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from pycaffe_lite import names
from pycaffe_lite.cli import flags
from pycaffe_lite.cli.outputs import Product, require_replaceable
from pycaffe_lite.errors import FileError, InvalidInputError, require
from pycaffe_lite.export import export_onnx
from pycaffe_lite.files import replacing, using
from pycaffe_lite.files.backups import Backups
from pycaffe_lite.graph import recovery
from pycaffe_lite.net import Net
from pycaffe_lite.permissions import without_file_writes, without_imports_by_default
from pycaffe_lite.proto import own_blocks, reading, recognise, strings, text
from pycaffe_lite.proto.caffe_pb2 import TEST, NetParameter, Phase
from pycaffe_lite.proto.opening import head_of
from pycaffe_lite.proto.recognise import Kind
from pycaffe_lite.proto.upgrade import upgrade_net

TEXT_SUFFIXES = ".prototxt", ".pt", ".pbtxt", ".proto", ".txt"


def _add_output(parser: ArgumentParser, text: str) -> None:
    parser.add_argument("output", nargs="?", help=text)
    parser.add_argument("-o", dest="named_output", metavar="OUTPUT", help="the same")


def _output(options: Namespace) -> str:
    require(bool(options.output) != bool(options.named_output), "give one output file")
    return str(options.output or options.named_output)


def declare_draw(parser: ArgumentParser) -> None:
    parser.add_argument("model", help="the net's prototxt, or a caffemodel")
    _add_output(parser, "a .png, .svg, .pdf, .dot, ...")
    parser.add_argument("--rankdir", choices=["LR", "RL", "TB", "BT"], default="LR")
    parser.add_argument("--display_lrm", action="store_true", help="show each lr_mult")
    flags.add_phase(parser, None)


def draw(options: Namespace) -> None:
    """Draw a net's graph, as a picture or as DOT."""
    from pycaffe_lite.draw import draw_net_to_file

    phase = options.phase and Phase.Value(options.phase)
    target = _output(options)
    require_replaceable(target, Product.PICTURE)
    draw_net_to_file(options.model, target, options.rankdir, phase, options.display_lrm)


def declare_export(parser: ArgumentParser) -> None:
    parser.add_argument("model", help="the net's deploy prototxt")
    parser.add_argument("weights", nargs="?", help="a caffemodel, or HDF5 weights")
    _add_output(parser, "the .onnx file to write")
    parser.add_argument("--dynamic-size", action="store_true", help="leave height and width free")
    parser.add_argument(
        "--outputs",
        "--blob",
        type=flags.comma_separated,
        action="extend",
        metavar="BLOBS",
        help="end at these, with commas between, and not at the net's outputs",
    )
    flags.add_state(parser)


@without_file_writes()
@without_imports_by_default()
def export(options: Namespace) -> None:
    """Write a net as ONNX, once ONNX Runtime has given the same results for it."""
    if not options.output and str(options.weights).endswith(".onnx"):
        options.weights, options.output = None, options.weights
    target = _output(options)
    require_replaceable(target, Product.ONNX)
    net = Net(options.model, TEST, options.level, options.stage, options.weights)
    net._require_weights(options.outputs)
    export_onnx(net, target, dynamic_size=options.dynamic_size, outputs=options.outputs)
    print(f"Wrote {target}")


def declare_upgrade(parser: ArgumentParser) -> None:
    parser.add_argument("input", help="a net's or a solver's prototxt, or a caffemodel")
    _add_output(parser, "the file to write; comments are not kept")


def upgrade(options: Namespace) -> None:
    """Rewrite an old net, solver or caffemodel in the current format.

    From a caffemodel to a .prototxt, it recovers the net's text.
    """
    target = _output(options)
    notes: list[str] = []
    if target.lower().endswith(TEXT_SUFFIXES) and reading.holds_weights(options.input):
        recovered, notes = recovery.recover(options.input).as_text()
        kind, content = Kind.NET, names.to_bytes(recovered)
        _require_no_original(target)
    else:
        with using(options.input):
            kind, content = _upgraded(options.input)
    require_replaceable(target, kind)
    # With `upgrade *.caffemodel`, the shell makes another model the target.
    with Backups().around(target), replacing(target) as partial:
        partial.write_bytes(content)
    for note in notes:
        print(note)


def _require_no_original(path: str) -> None:
    """A prototxt that somebody wrote holds more than a caffemodel can give back."""
    with using(path) as target:
        start = head_of(path, len(recovery.HEADING)) if target.is_file() else b""
        if start and not start.startswith(recovery.HEADING.encode()):
            raise FileError("a recovered net would replace this file: choose another name")


def _upgraded(path: str) -> tuple[Kind, bytes]:
    require(not reading.is_hdf5(path), "this is an HDF5 file, and those have only one format")
    start = head_of(path, 2**20)
    kind = recognise.kind_of(start)
    require(kind not in (Kind.STATE, Kind.BLOB), f"this is {kind.value}, which has only one format")
    if kind in (Kind.WEIGHTS, Kind.BINARY):
        net = reading.read_caffemodel(path)
        if not (net.input_dim or net.input_shape):  # old caffemodels kept only the inputs' names
            del net.input[:]
        upgrade_net(net)
        return Kind.WEIGHTS, strings.serialized(net)
    if kind is Kind.SOLVER:
        solver = reading.read_solver(path)
        nets = [solver.net_param, solver.train_net_param, *solver.test_net_param]
        for inline in filter(NetParameter.ByteSize, nets):
            upgrade_net(inline)
        message = own_blocks.to_text(solver)
    else:
        kind = Kind.NET
        nets = [reading.read_net(path)]
        message = own_blocks.to_text(nets[0])
    notes = [note for net in nets for layer in net.layer for note in layer.unknown_field]
    if unknown := [note.complaint for note in notes if note.complaint]:
        raise InvalidInputError(text.listing(unknown, "So rewriting it would lose fields."))
    return kind, names.to_bytes(message)

"""Which layer of the model each node and tensor of its folded graph belongs to."""

import onnx

from infer_bench.models import graphs
from infer_bench.models.layer_names import layer_names
from infer_bench.quantize.layers import CLIPPING


class LayerMap:
    """A layer is known by the tensor that its node gives, and an input by its own name.

    Activations, pooling and reshaping pass on the range that the layer before gave its output, so
    their tensors are that layer's.
    """

    def __init__(self, original: onnx.GraphProto, folded: onnx.GraphProto) -> None:
        self._names = layer_names(original)
        self._by_node = {node.name: node.output[0] for node in original.node}
        self.makers = graphs.makers(folded)
        self.readers = graphs.readers(folded)
        self.owners = {value.name: value.name for value in folded.input}
        for node in folded.node:
            sources = {self.owners[name] for name in node.input if name in self.owners}
            if sources and node.op_type not in graphs.READS_ONLY_SIZES:
                embeds = node.op_type == "Gather" and node.input[0] not in self.owners
                passes_on = len(sources) == 1 and not embeds and not _starts_a_layer(node)
                owner = sources.pop() if passes_on else node.output[0]
                self.owners |= dict.fromkeys(filter(None, node.output), owner)

    @property
    def layers(self) -> list[str]:
        return list(dict.fromkeys(self.owners.values()))

    def owns(self, node: onnx.NodeProto) -> bool:
        return self.owners.get(node.output[0]) == node.output[0]

    def key(self, node: onnx.NodeProto) -> str:
        """The node's tensor in the original graph, which is the same for every recipe."""
        name = node.name.removesuffix("/MatMulAddFusion").removesuffix("/MatMulAddFusion/")
        return self._by_node.get(name, node.output[0])

    def is_original(self, key: str) -> bool:
        return key in self._names

    def name(self, tensor: str) -> str:
        if tensor not in self.makers:
            return f"input '{tensor}'"
        node = self.makers[tensor]
        return self._names.get(self.key(node), node.name)

    def operator(self, tensor: str) -> str:
        return self.makers[tensor].op_type if tensor in self.makers else ""

    def activated(self, tensor: str) -> str:
        """The tensor after the activation that follows, if one does."""
        readers = self.readers.get(tensor, [])
        follows = len(readers) == 1 and readers[0].op_type in CLIPPING
        return readers[0].output[0] if follows else tensor


def _starts_a_layer(node: onnx.NodeProto) -> bool:
    own = (*graphs.MULTIPLYING, "Softmax", "LSTM", "GRU", "RNN")
    return node.op_type in own or node.op_type.endswith("Normalization")

"""TensorRT before 8.5 knows tensors by number. These give it the later calls, by name."""

from typing import Any


class NamedEngine:
    def __init__(self, engine: Any) -> None:
        self._engine = engine
        self.num_io_tensors = engine.num_bindings // engine.num_optimization_profiles
        self.get_tensor_name = engine.get_binding_name
        self.create_engine_inspector = engine.create_engine_inspector

    def get_tensor_shape(self, name: str) -> Any:
        return self._engine.get_binding_shape(self._engine.get_binding_index(name))

    def get_tensor_dtype(self, name: str) -> Any:
        return self._engine.get_binding_dtype(self._engine.get_binding_index(name))

    def get_tensor_format(self, name: str) -> Any:
        return self._engine.get_binding_format(self._engine.get_binding_index(name))

    def get_tensor_location(self, name: str) -> Any:
        return self._engine.get_location(self._engine.get_binding_index(name))

    def create_execution_context(self) -> "NamedContext | None":
        context = self._engine.create_execution_context()
        return None if context is None else NamedContext(self._engine, context)


class NamedContext:
    def __init__(self, engine: Any, context: Any) -> None:
        self.native, self._index = context, engine.get_binding_index
        self._addresses = [0] * engine.num_bindings

    def set_input_shape(self, name: str, shape: "tuple[int, ...]") -> bool:
        return self.native.set_binding_shape(self._index(name), shape)

    def get_tensor_shape(self, name: str) -> Any:
        return self.native.get_binding_shape(self._index(name))

    def set_tensor_address(self, name: str, memory: int) -> bool:
        self._addresses[self._index(name)] = memory
        return True

    def execute_async_v3(self, stream_handle: int) -> bool:
        return self.native.execute_async_v2(self._addresses, stream_handle)

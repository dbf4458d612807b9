"""Records when the model's weights are saved, and each `load_state_dict` call of any module."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from layerbook.diagnostics.training.recording.call_interceptor import find_user_line
from layerbook.diagnostics.training.recording.torch_patches import Listener, ResultListener
from layerbook.diagnostics.training.recording.training_record import LoadCall, TrainingRecord


def _is_initialized_tensor(value: Any) -> bool:
    return isinstance(value, Tensor) and not nn.parameter.is_lazy(value)


def _is_same_memory(a: Any, b: Any) -> bool:
    are_tensors = _is_initialized_tensor(a) and _is_initialized_tensor(b)
    return are_tensors and not a.is_sparse and a.data_ptr() == b.data_ptr()


def _get_shapes(state: Mapping[str, Any]) -> dict[str, tuple[int, ...] | None]:
    return {str(k): tuple(x.shape) if _is_initialized_tensor(x) else None for k, x in state.items()}


def create_listeners(run: TrainingRecord) -> dict[str, Listener]:
    """Return the listeners, by patched method name, that record saves and loads in `run`."""

    def on_save(args: tuple[Any, ...], _kwargs: Any) -> None:
        if args[0] is run.model:
            run.save_step = run.step_count

    def on_load(args: tuple[Any, ...], kwargs: dict[str, Any]) -> ResultListener:
        module, checkpoint = args[0], args[1] if args[1:] else kwargs.get("state_dict")
        state, step, type_name = module.state_dict(), run.step_count, type(checkpoint).__name__
        load = LoadCall(find_user_line(), step, run.update_count, _get_shapes(state), type_name)
        if isinstance(checkpoint, Mapping):
            load.actual = _get_shapes(checkpoint)
            if module is run.model:
                run.restore_step = step
                if run.save_step is not None and run.save_step < step:
                    load.is_alias = all(_is_same_memory(state[k], checkpoint.get(k)) for k in state)

        def on_result(result: Any, error: BaseException | None) -> None:
            load.error = error
            run.suspect_loads.pop(id(module), None)  # a successful retry supersedes a failure
            if error or load.is_alias or result.missing_keys:
                run.suspect_loads[id(module)] = load

        return on_result

    # `copy.deepcopy(model)` and `torch.save(model)` call `__getstate__`.
    return {"load_state_dict": on_load, "state_dict": on_save, "__getstate__": on_save}

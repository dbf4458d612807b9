"""Tests `diagnose` and `cost` on a fake GPU: python -m tests.diagnostics.fake_device

The device computes on the CPU and, like a GPU, rejects operations that mix it with CPU tensors. It
cannot be unregistered, so these tests run in a subprocess.
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils import backend_registration
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

import layerbook
from tests.diagnostics import reported_cases
from tests.diagnostics.case import get_codes
from tests.diagnostics.small_cases import IDS, LENGTHS, Net

GPU, aten = "fakegpu", torch.ops.aten
_MIXED_DEVICE_OPS = (aten.copy_.default, aten.index.Tensor, aten._pack_padded_sequence.default)


class FakeBackend(backend_registration._DummyBackendModule):
    state = torch.zeros(1)

    def get_rng_state(self, device):
        return self.state.clone()

    def set_rng_state(self, state, device):
        self.state = state


class FakeDeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, cpu_tensor):
        self = cls._make_wrapper_subclass(
            cls, cpu_tensor.shape, cpu_tensor.stride(), dtype=cpu_tensor.dtype, device=f"{GPU}:0"
        )
        self.cpu_tensor = cpu_tensor
        return self

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return dispatch(func, args, kwargs or {})


def dispatch(func, args, kwargs):
    tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
    device_tensors = {id(x.cpu_tensor): x for x in tensors if isinstance(x, FakeDeviceTensor)}
    if (
        device_tensors
        and func not in _MIXED_DEVICE_OPS
        and any(x.ndim and x.is_cpu for x in tensors)
    ):
        raise RuntimeError("Expected all tensors to be on the same device")
    requested_device = kwargs.get("device")
    is_result_on_device = requested_device.type == GPU if requested_device else bool(device_tensors)
    args, kwargs = tree_map(
        lambda x: x.cpu_tensor if isinstance(x, FakeDeviceTensor) else x, (args, kwargs)
    )
    if requested_device and is_result_on_device:
        kwargs["device"] = torch.device("cpu")
    if is_result_on_device and "rand" in func.__name__:
        torch.fakegpu.state = torch.fakegpu.state + 1

    def wrap_result(x):
        if not is_result_on_device or not isinstance(x, torch.Tensor):
            return x
        return device_tensors[id(x)] if id(x) in device_tensors else FakeDeviceTensor(x)

    return tree_map(wrap_result, func(*args, **kwargs))


class FakeDeviceMode(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return dispatch(func, args, kwargs or {})


def move_to_device(value):
    return tree_map(lambda x: x.to(GPU) if isinstance(x, torch.Tensor) else x, value)


def get_findings(model, *inputs, **options):
    report = layerbook.diagnose(model, *inputs, **options)
    assert "internal-error" not in get_codes(report.unchecked), report
    return report.findings


def check_findings_match_cpu():
    for name, case in reported_cases.CASES.faults.items():
        model, inputs, options = case.build(False)
        expected = get_findings(model, *inputs, **options)
        actual = get_findings(model.to(GPU), *move_to_device(inputs), **move_to_device(options))
        # Some models create their state on the CPU, which adds a device finding.
        assert [str(x) for x in actual if GPU not in str(x)] == list(map(str, expected)), (
            name,
            actual,
        )
        assert len(actual) == 1 or actual[0].code.endswith("-device"), (name, actual)
        assert all(weight.device.type == GPU for weight in model.parameters())


def check_explicit_device_arguments():
    def forward(net, ids, lengths):
        state = torch.zeros(1, 3, 6, device=GPU) + torch.zeros(6).to(GPU) + net.start
        x = net.emb(ids) * captured_tensor + torch.arange(4, device=ids.device)
        return net.gru(pack_padded_sequence(x, lengths.cpu(), True, False), state)[1][-1]

    captured_tensor = torch.ones(4, device=GPU)
    layers = {"emb": nn.Embedding(10, 4), "gru": nn.GRU(4, 6, batch_first=True)}
    model = Net(forward, **layers).to(GPU)
    model.start = torch.zeros(6, device=GPU)
    inputs, target = move_to_device((IDS, LENGTHS)), torch.arange(3, device=GPU)
    assert get_findings(model, *inputs, pad_id=0, loss_fn=F.cross_entropy, target=target) == []
    assert layerbook.cost(model, *inputs).macs == 10 * 3 * 6 * (4 + 6)


def check_device_mismatch_findings():
    x, y = torch.ones(4, 3).cumsum(0), torch.zeros(4, 2)

    def create_model(forward, **attributes):
        return Net(forward, fc=nn.Linear(3, 2), **attributes).to(GPU)

    linear_model = create_model(lambda create_model, x: create_model.fc(x))
    for (code, fragment), findings in {
        ("input-device", "`input`"): get_findings(linear_model, x),
        ("input-device", "`target`"): get_findings(
            linear_model, move_to_device(x), loss_fn=F.mse_loss, target=y
        ),
        ("parameter-device", "model.to"): get_findings(nn.Linear(3, 2), move_to_device(x)),
        ("factory-device", "`ones`"): get_findings(
            create_model(lambda create_model, x: create_model.fc(x) + torch.ones(2)),
            move_to_device(x),
        ),
        ("unregistered-device", "register_buffer"): get_findings(
            create_model(lambda n, x: n.fc(x) + n.b, b=torch.ones(2)), move_to_device(x)
        ),
    }.items():
        assert get_codes(findings) == [code] and fragment in str(findings[0]), (code, findings)
    (findings,) = get_findings(
        Net(lambda create_model, x: create_model.all[0](x), all=[nn.Linear(3, 2)]),
        move_to_device(x),
    )
    assert findings.code == "unregistered-layer"


def check_device_rng_state_is_preserved():
    model = Net(lambda net, x: net.fc(x + torch.randn_like(x)), fc=nn.Linear(3, 2)).to(GPU)
    x, before = torch.ones(4, 3, device=GPU), torch.fakegpu.state
    layerbook.diagnose(model, x), layerbook.cost(model, x)
    assert torch.fakegpu.state == before
    model(x)
    assert torch.fakegpu.state != before


if __name__ == "__main__":
    backend_registration._setup_privateuseone_for_python_backend(GPU, FakeBackend())
    torch.set_num_threads(1)
    with FakeDeviceMode():
        check_findings_match_cpu()
        check_explicit_device_arguments()
        check_device_mismatch_findings()
        check_device_rng_state_is_preserved()

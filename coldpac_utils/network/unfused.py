"""Plain operations in place of torch's fused attention, recurrent and PReLU kernels.

The fused kernels lack some derivatives, and PReLU's is wrong under vmap. torch's switches for them
hold for the whole process, so we replace the calls instead, in this thread only.
"""

import math
from contextlib import nullcontext
from functools import partial
from types import FunctionType
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks
from torch.nn import functional
from torch.overrides import TorchFunctionMode

State = tuple[Tensor, ...]  # the hidden state, and an LSTM's cell state


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> Tensor:
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = torch.where(attn_mask, 0.0, -math.inf).to(query.dtype)
    plain = torch.ops.aten._scaled_dot_product_attention_math
    return plain(query, key, value, attn_mask, dropout_p, is_causal, **options)[0]


def _multi_head_attention(*args: Any, **kwargs: Any) -> Any:
    """torch's own function, which a mode cannot see into, bound to `_attention`."""
    fused = functional.multi_head_attention_forward
    names = fused.__globals__ | {"scaled_dot_product_attention": _attention}
    return FunctionType(fused.__code__, names, argdefs=fused.__defaults__)(*args, **kwargs)


def _lstm_cell(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    input_gate, forget_gate, cell_gate, output_gate = (from_input + from_hidden).chunk(4, -1)
    cell = forget_gate.sigmoid() * state[1] + input_gate.sigmoid() * cell_gate.tanh()
    return output_gate.sigmoid() * cell.tanh(), cell


def _gru_cell(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    (reset, update, new), hidden = from_input.chunk(3, -1), from_hidden.chunk(3, -1)
    new = (new + (reset + hidden[0]).sigmoid() * hidden[2]).tanh()
    return (new + (update + hidden[1]).sigmoid() * (state[0] - new),)


_CELLS = {
    torch.lstm: _lstm_cell,
    torch.gru: _gru_cell,
    torch.rnn_tanh: lambda from_input, from_hidden, _: ((from_input + from_hidden).tanh(),),
    torch.rnn_relu: lambda from_input, from_hidden, _: ((from_input + from_hidden).relu(),),
}


def _along_sequence(
    cell: Any, steps: Tensor, state: State, weights: list[Tensor], biased: bool
) -> tuple[Tensor, State]:
    of_input, of_hidden, *rest = weights
    input_bias, hidden_bias, *projection = rest if biased else [None, None, *rest]
    outputs = []
    for step in functional.linear(steps, of_input, input_bias):
        state = cell(step, functional.linear(state[0], of_hidden, hidden_bias), state)
        if projection:
            state = (state[0] @ projection[0].T, state[1])  # type: ignore[union-attr]
        outputs.append(state[0])
    return torch.stack(outputs), state


def _recurrent(fused: Any, *args: Any) -> State:
    if not isinstance(args[3], bool):
        # A packed sequence stays with torch. cuDNN keeps what a backward pass needs only in
        # training mode, which without dropout gives the same outputs.
        return fused(*args[:6], 0.0, True, args[8])
    steps, start, weights, biased, depth, _dropout, _training, two_ways, batch_first = args
    steps = steps.transpose(0, 1) if batch_first else steps
    start = (start,) if isinstance(start, Tensor) else start
    count, ends = len(weights) // len(start[0]), list[State]()
    for _ in range(depth):
        outputs = []
        for order in ([], [0])[: 1 + two_ways]:  # The second direction flips time.
            at = len(ends)
            state, own = tuple(part[at] for part in start), weights[at * count : (at + 1) * count]
            found, end = _along_sequence(_CELLS[fused], steps.flip(order), state, own, biased)
            outputs.append(found.flip(order))
            ends.append(end)
        steps = torch.cat(outputs, -1)
    final = (torch.stack(part) for part in zip(*ends, strict=True))
    return steps.transpose(0, 1) if batch_first else steps, *final


def _prelu(input: Tensor, weight: Tensor) -> Tensor:
    return input.where(input > 0, input * weight.reshape(-1, *[1] * (input.ndim - 2)))


_PLAIN: dict[Any, Any] = {
    torch.prelu: _prelu,
    Tensor.prelu: _prelu,
    functional.scaled_dot_product_attention: _attention,
    functional.multi_head_attention_forward: _multi_head_attention,
    **{fused: partial(_recurrent, fused) for fused in _CELLS},
}


class Unfused(TorchFunctionMode):
    """Within it a model runs on plain operations. Any mode also ends transformers' fast path."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # A checkpoint would run its layers again in the backward pass, and our hooks would count
        # them twice. It has nothing to recompute if each operation keeps what it needs.
        checkpointed = torch._C._autograd._top_saved_tensors_default_hooks(False)
        with saved_tensors_hooks(Tensor.detach, lambda x: x) if checkpointed else nullcontext():
            return _PLAIN.get(func, func)(*args, **(kwargs or {}))


class KeepsData(TorchFunctionMode):
    """For use inside `torch.func`, whose tensors crash the interpreter if they outlive it."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        _refuse_setting_data(func)
        return func(*args, **(kwargs or {}))


class Transformable(Unfused):
    """Both `Unfused` and `KeepsData`."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        _refuse_setting_data(func)
        return super().__torch_function__(func, types, args, kwargs)


def _refuse_setting_data(func: Any) -> None:
    if func == Tensor.data.__set__:  # type: ignore[attr-defined]
        raise RuntimeError("torch.func cannot follow an assignment to a tensor's .data")

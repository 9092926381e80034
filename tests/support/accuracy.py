"""The accuracy rule, and other measures of error."""

import math

import torch

# Plain PyTorch's error is the yardstick only while it is small: where it has lost its digits, twice
# its error would admit any result.
_MOST_ALLOWED = 1e-3
_DRAWS = 16


def evaluate(function, inputs, wanted=None, dtype=None):
    """The result, and the wanted gradients for a seeded incoming gradient."""
    wanted = list(inputs if wanted is None else wanted)
    leaves = {
        k: v.detach().to(dtype or v.dtype).requires_grad_(k in wanted) for k, v in inputs.items()
    }
    result = function(**leaves)
    if not wanted:
        return {"result": result}
    incoming = 1 + torch.randn(result.shape, generator=torch.Generator().manual_seed(1))
    incoming = incoming.bfloat16().to(result)  # the same values in every precision
    grads = torch.autograd.grad(result, [leaves[k] for k in wanted], incoming)
    return {"result": result.detach(), **dict(zip(wanted, grads, strict=True))}


def error(value, exact):
    distance = (value.double() - exact).norm().item()
    return distance and distance / max(exact.norm().item(), 1e-300)


def assert_accurate(case, inputs, wanted=None, *, few=0):
    """Error against float64 is at most twice plain PyTorch's in the same precision, plus 1e-6.
    In float64, plain PyTorch is the oracle itself, and the limit is 1e-11.

    A result of at most `few` numbers may instead meet the rule over several draws of rounding.
    """
    ours = evaluate(case.ours, inputs, wanted)
    exact = evaluate(case.plain, inputs, wanted, torch.float64)
    in_float64 = inputs["x"].dtype == torch.float64
    theirs = exact if in_float64 else evaluate(case.plain, inputs, wanted)
    for key, value in ours.items():
        assert (value.shape, value.dtype) == (theirs[key].shape, theirs[key].dtype), key
        found = error(value, exact[key])
        allowed = 1e-11 if in_float64 else _allowance(error(theirs[key], exact[key]))
        if value.numel() <= max(few, value.is_cuda) and not in_float64 and found > allowed:
            found, plain_error = _errors_over_draws(case, inputs, wanted, key)
            allowed = _allowance(plain_error)
        assert found <= allowed, key


def _allowance(plain_error):
    return min(2 * plain_error + 1e-6, _MOST_ALLOWED)


def _errors_over_draws(case, inputs, wanted, key):
    """Our root-mean-square error and plain PyTorch's, on these inputs and on nearly the same ones.

    The error of one number is one draw of rounding, and each GPU library draws anew.
    """
    ours, theirs = [], []
    for k in range(_DRAWS):
        nearby = {**inputs, "x": inputs["x"] * (1 + k * 2**-21)}
        exact = evaluate(case.plain, nearby, wanted, torch.float64)[key]
        ours.append(error(evaluate(case.ours, nearby, wanted)[key], exact))
        theirs.append(error(evaluate(case.plain, nearby, wanted)[key], exact))
    return [math.hypot(*errors) / math.sqrt(_DRAWS) for errors in (ours, theirs)]


def kernel_error(layer, x, exact):
    features = layer(x.float()).double()
    return (features @ features.T - torch.as_tensor(exact)).square().mean().sqrt().item()

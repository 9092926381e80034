"""The accuracy rule, and other measures of error."""

import torch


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


def assert_accurate(case, inputs, wanted=None):
    """Error against float64 is at most twice plain PyTorch's in the same precision, plus 1e-6."""
    ours = evaluate(case.ours, inputs, wanted)
    exact = evaluate(case.plain, inputs, wanted, torch.float64)
    in_float64 = inputs["x"].dtype == torch.float64
    theirs = exact if in_float64 else evaluate(case.plain, inputs, wanted)
    for key, value in ours.items():
        assert (value.shape, value.dtype) == (theirs[key].shape, theirs[key].dtype), key
        allowed = 1e-11 if in_float64 else 2 * error(theirs[key], exact[key]) + 1e-6
        if value.is_cuda and value.numel() == 1 and error(value, exact[key]) > allowed:
            allowed = 2 * _plain_error_nearby(case, inputs, wanted, key) + 1e-6
        assert error(value, exact[key]) <= allowed, key


def _plain_error_nearby(case, inputs, wanted, key):
    """The error of one number is one draw of rounding, and each GPU library draws anew. This is
    plain PyTorch's largest over a few draws."""
    errors = []
    for k in range(8):
        nearby = {**inputs, "x": inputs["x"] * (1 + k * 2**-20)}
        exact = evaluate(case.plain, nearby, wanted, torch.float64)
        errors.append(error(evaluate(case.plain, nearby, wanted)[key], exact[key]))
    return max(errors)


def kernel_error(layer, x, exact):
    features = layer(x.float()).double()
    return (features @ features.T - torch.as_tensor(exact)).square().mean().sqrt().item()

"""Small real models with random weights, and their distance from FP32. The backend's tests share them."""

import copy

import torch

from rooftile.torch import backend

FORCE = {"rooftile.force": True}
VOCABULARY = 512


def taken():
    """The operators that the report says were put into a graph."""
    return {each.detail for each in backend.report() if each.is_taken}


def reasons(operation):
    """Why the report says that this operation was left."""
    left = [each for each in backend.report() if not each.is_taken]
    return " ".join(each.detail for each in left if each.operation == operation)


def transformer(name, kind="ForCausalLM", layers=2, **changes):
    """In BF16. Each parameter is disturbed, since a bias of 0 or a scale of 1 could be dropped unseen."""
    import transformers

    torch.manual_seed(0)
    config = getattr(transformers, f"{name}Config")(
        hidden_size=128,
        intermediate_size=256,
        num_hidden_layers=layers,
        num_attention_heads=2,
        vocab_size=VOCABULARY,
        pad_token_id=0,
        **changes,
    )
    model = getattr(transformers, name + kind)(config)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.03 * torch.randn_like(parameter))
    return model.bfloat16()


def padded_batch(device, batch=3, seqlen=40):
    """The first sequence is padded on the right, and its padding has no label."""
    tokens = torch.randint(1, VOCABULARY, (batch, seqlen), device=device)
    mask = torch.ones_like(tokens)
    mask[0, -seqlen // 4 :] = 0
    return {"input_ids": tokens, "attention_mask": mask, "labels": tokens.where(mask == 1, -100)}


def outputs_of(function, model, inputs):
    """Its result, and then one vector of all the gradients, if it has any."""
    model.zero_grad()
    result = function(model, inputs)
    if not result.requires_grad:
        return [result.float().clone()]
    result.float().square().mean().backward()
    gradients = [each.grad.flatten() for each in model.parameters() if each.grad is not None]
    # Its own copies, since a CUDA graph's next replay overwrites its results.
    return [result.detach().float().clone(), torch.cat(gradients).float()]


def assert_as_accurate_as_stock(compiled, function, model, inputs, exact_function=None):
    """Each output's root-mean-square error against FP32 is at most 1.5 times the eager model's."""
    wide_inputs = {name: x.float() if x.is_floating_point() else x for name, x in inputs.items()}
    exact = outputs_of(exact_function or function, copy.deepcopy(model).float(), wide_inputs)
    stock = outputs_of(function, model, inputs)
    ours = outputs_of(compiled, model, inputs)
    for got, theirs, reference in zip(ours, stock, exact, strict=True):
        allowed = 1.5 * (theirs - reference).norm()
        if reference.numel() == 1:
            # One number's error may be near 0 by chance, so a loss may also be off by BF16's rounding.
            allowed = allowed.clamp(min=2**-9 * reference.abs())
        assert (got - reference).norm() <= allowed

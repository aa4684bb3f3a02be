"""Trains a model twice from one seed, with our backend and with Inductor. It is a task for `Lab.in_turns`."""

import math
from collections.abc import Callable, Iterator

import torch

from rooftile.baselines.autotuning import autotuning_in_turns
from rooftile.spec import Observation

from . import contests, workloads

STEPS = 200
BATCH = 4
TOKENS = 2048
WARM_UP_STEPS = 20
# At their highest, by whether only adapters are trained.
LEARNING_RATES = {False: 1e-4, True: 3e-4}
MOST_GRADIENT_NORM = 1.0
CHAIN_STATES = 256
SUCCESSORS = 4


def learnable_tokens(vocabulary: int) -> torch.Tensor:
    """A batch for each step, from a Markov chain in which a token has a few successors.

    They are drawn by Zipf's law, as words are. The common tokens' successors are then learnt early,
    where equally common tokens would hold the loss on a plateau for most of the steps.
    """
    states = torch.randperm(vocabulary)[:CHAIN_STATES]
    weights = 1 / torch.arange(1, CHAIN_STATES + 1)
    successors = torch.multinomial(weights.expand(CHAIN_STATES, -1), SUCCESSORS)
    walk = [torch.randint(CHAIN_STATES, (STEPS, BATCH))]
    for choice in torch.randint(SUCCESSORS, (TOKENS - 1, STEPS, BATCH)):
        walk.append(successors[walk[-1], choice])
    return states[torch.stack(walk, -1)]


def plateau_of(tokens: torch.Tensor) -> float:
    """The least loss of a model that knows only how common each token is."""
    shares = torch.bincount(tokens.flatten()) / tokens.numel()
    return float(torch.special.entr(shares).sum())


def _share_of_rate(step: int) -> float:
    """A warm-up and then a cosine. At a constant rate the loss has a late spike, after which any two runs part."""
    warm_up = min(1, (step + 1) / WARM_UP_STEPS)
    return warm_up * (1 + math.cos(math.pi * step / STEPS)) / 2


def learning(name: str, has_adapters: bool) -> Iterator[list[Observation] | None]:
    torch.manual_seed(0)
    with torch.device(contests.DEVICE):
        model = workloads.decoder(workloads.DECODERS[name]()).train()
        if has_adapters:
            workloads.with_adapters(model)
        batches = learnable_tokens(model.config.vocab_size)
    trained = [each for each in model.parameters() if each.requires_grad]
    initial = [each.detach().clone() for each in trained]

    def loss_of(tokens: torch.Tensor) -> torch.Tensor:
        loss: torch.Tensor = model(tokens, labels=tokens).loss
        return loss

    def losses(function: Callable[[torch.Tensor], torch.Tensor]) -> list[float]:
        with torch.no_grad():
            for parameter, value in zip(trained, initial, strict=True):
                parameter.copy_(value)
        model.zero_grad()
        optimizer = torch.optim.AdamW(trained, lr=LEARNING_RATES[has_adapters], fused=True)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, _share_of_rate)
        found = []
        for tokens in batches:
            loss = function(tokens.clone())
            loss.backward()
            torch.nn.utils.clip_grad_norm_(trained, MOST_GRADIENT_NORM)
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            found.append(loss.detach())
        return [float(each) for each in found]

    ours = torch.compile(loss_of, backend="rooftile")
    stock = torch.compile(loss_of, backend="inductor")
    with autotuning_in_turns():
        for function in (ours, stock):
            function(batches[0].clone()).backward()
    torch.cuda.empty_cache()
    yield None
    plateau = plateau_of(batches)
    yield [
        {"step": step, "loss": loss, "stock_loss": stock_loss, "plateau": plateau}
        for step, (loss, stock_loss) in enumerate(zip(losses(ours), losses(stock), strict=True))
    ]

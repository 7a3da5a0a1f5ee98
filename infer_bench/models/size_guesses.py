"""Values for a graph's open sizes: those that follow from others, and usual ones for the rest."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

from infer_bench.core.manifest import Sizes
from infer_bench.models.batch_axes import Declared, Size

# A length and a picture's side, the likeliest first. Blocks of sound are often 512 or 480 long.
_USUAL = (
    *((128, 320), (512, 224), (256, 256), (480, 640), (576, 512), (1024, 384)),
    *((16000, 128), (64, 64), (32, 32), (16, 28), (8, 16), (1, 1)),
)
_LONGEST_GUESS_OF_A_STATE = 128


@dataclass(frozen=True)
class Sum:
    total: Size
    parts: tuple[Size, ...]


@dataclass(frozen=True)
class OpenSizes:
    """Each input's sample, in which every open size has a name."""

    samples: Declared
    states: Collection[str]

    def filled(self, known: Sizes) -> Declared:
        """The samples with the known sizes, and with those that follow from them."""
        sizes = self.solved(known)
        return {key: [_value(size, sizes) for size in s] for key, s in self.samples.items()}

    def solved(self, known: Sizes) -> Sizes:
        sizes = dict(known)
        for each in self.sums:
            terms = [_value(size, sizes) for size in (each.total, *each.parts)]
            unknown = [term for term in terms if isinstance(term, str)]
            total, *parts = (term if isinstance(term, int) else 0 for term in terms)
            size = sum(parts) if isinstance(terms[0], str) else total - sum(parts)
            if len(unknown) == 1 and size >= 0:
                sizes[unknown[0]] = size
        return sizes

    def guesses(self, known: Sizes) -> Iterator[Sizes]:
        """Values for the fewest sizes from which all the others follow, the likeliest first."""
        totals, step = {each.total for each in self.sums}, self._decoding
        places = [(key, s) for key, sample in self.samples.items() for s in sample]
        places.sort(key=lambda place: place[1] in totals)
        for length, side in _USUAL:
            guessed: Sizes = {}
            for key, size in places:
                if not isinstance(size, str) or size in self.solved(known | guessed):
                    continue
                sample = self.samples[key]
                if step and size == step.parts[0]:
                    guessed[size] = 1  # a decoder with a past is called for one token at a time
                elif key not in self.states and lacks_channels(sample) and size == sample[0]:
                    guessed[size] = 3
                elif key in self.states:
                    guessed[size] = min(length, _LONGEST_GUESS_OF_A_STATE)
                else:
                    guessed[size] = side if len(sample) == 3 else length
            yield guessed

    @cached_property
    def sums(self) -> list[Sum]:
        """Optimum calls a mask's length `past_sequence_length + 1` for any number of tokens."""
        found = [step] if (step := self._decoding) else []
        names = dict.fromkeys(size for sample in self.samples.values() for size in sample)
        for name in (name for name in names if not (step and name == step.total)):
            parts = [int(p) if p.isdecimal() else p for p in re.split(r"\s*\+\s*", str(name))]
            if len(parts) > 1 and all(isinstance(p, int) or p in names for p in parts):
                found.append(Sum(name, tuple(parts)))
        return found

    @cached_property
    def _decoding(self) -> Sum | None:
        """A decoder's mask covers its new tokens and its past."""
        if not (ports := _decoder_ports(self.samples, self.states)):
            return None
        tokens, mask, past = (self.samples[key] for key in ports)
        length = next((size for size in reversed(past) if isinstance(size, str)), past[-2])
        # A cache of a fixed capacity has a mask of its own length.
        return None if mask[-1] == length else Sum(mask[-1], (tokens[0], length))


def named(samples: Declared, states: Collection[str]) -> OpenSizes:
    """A size that has no name of its own gets one that starts with `?`."""
    samples = {key: [*sample] for key, sample in samples.items()}
    if ports := _decoder_ports(samples, states):
        tokens, mask, _ = (samples[key] for key in ports)
        if isinstance(mask[-1], str) and mask[-1] == tokens[0]:  # named so, it leaves out the past
            mask[-1] = ""
    for key, sample in samples.items():
        sample[:] = [f"?{key}_{n}" if size == "" else size for n, size in enumerate(sample)]
    return OpenSizes(samples, states)


def _decoder_ports(samples: Declared, states: Collection[str]) -> tuple[str, str, str] | None:
    """The names of a decoder's tokens, its mask and its first past, if the graph is one."""
    own = [key for key in samples if samples[key] and not re.search("(?i)encoder|cross", key)]
    items = [key for key in own if key not in states]
    mask = next((key for key in items if "mask" in key.lower()), None)
    tokens = next((k for k in items if k != mask and re.search("(?i)ids|token|embed", k)), None)
    past = next((key for key in own if key in states and len(samples[key]) > 1), None)
    return (tokens, mask, past) if tokens and mask and past else None


def lacks_channels(sample: list[Size]) -> bool:
    """Whether it may be a picture that leaves even its number of channels open."""
    return len(sample) == 3 and isinstance(sample[0], str) and sample[2] not in (1, 3)


def _value(size: Size, sizes: Sizes) -> Size:
    return sizes.get(size, size) if isinstance(size, str) else size

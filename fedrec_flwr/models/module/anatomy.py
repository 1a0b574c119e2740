"""Which of a module's tensors belong to users or items, and which training changes.

It is found out by trial, on made-up rows, so that a module need declare nothing.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn

from fedrec_flwr.data.histories import Histories, starts_of
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.models.module.inputs import Inputs
from fedrec_flwr.models.module.network import Blueprint, Network, seeded, tensors_of
from fedrec_flwr.models.training import Parameters
from fedrec_flwr.storage import Arrays

_USERS, _ITEMS = 3, 67


@dataclass
class Anatomy:
    """A tensor is its users' rows, if it has any, followed by its rest."""

    user_axis: dict[str, int] = field(default_factory=dict)
    item_axes: dict[str, list[int]] = field(default_factory=dict)
    trained: set[str] = field(default_factory=set)  # by gradients
    changing: set[str] = field(default_factory=set)  # buffers that a training step changes
    private: set[str] = field(default_factory=set)  # whose rest stays with the client too
    rebuilt: set[str] = field(default_factory=set)  # left as the constructor makes them
    draws: bool = False  # whether training takes random numbers
    sequential: bool = False  # whether it scores at every place of a history

    def is_shared(self, name: str) -> bool:
        """Whether FedAvg averages this tensor's rest."""
        return name in self.trained | self.changing and name not in self.private

    def split(self, tensors: Parameters, users: int) -> tuple[Arrays, Arrays]:
        """Copies of the users' rows, with users on the first axis, and of the rests."""
        rows, rests = {}, {}
        for name, tensor in tensors.items():
            if name in self.rebuilt:
                continue
            array = tensor.detach().cpu().numpy()
            if (axis := self.user_axis.get(name)) is not None:
                own, array = np.split(array, [users], axis)
                rows[name] = np.moveaxis(own, axis, 0).copy()
            if axis is None or array.size:
                rests[name] = array.copy()
        return rows, rests

    def join(self, rows: Parameters, rests: Parameters) -> Parameters:
        """Undo `split`."""
        tensors = dict(rests)
        for name, own in rows.items():
            axis = self.user_axis[name]
            own = own.movedim(0, axis)
            tensors[name] = torch.cat([own, rests[name]], axis) if name in rests else own
        return tensors


def made_up(users: int, items: int, features: tuple[int, int], history_length: int) -> Inputs:
    """Users 0 and 1 are alike, and so are the items that nobody has."""
    item = np.concatenate([(0, 1) if user < 2 else (1, 2) for user in range(users)]) % items
    of_users, of_items = (
        np.ones(s, np.float32) for s in zip((users, items), features, strict=True)
    )
    keys, starts = np.arange(users, dtype=np.uint64), starts_of(np.full(users, 2))
    rows = Histories(keys, of_users, starts, item.astype(np.int32), None, items)
    return Inputs(rows, of_items, history_length, torch.device("cpu"))


def examine(blueprint: Blueprint, features: tuple[int, int], history_length: int) -> Anatomy:
    """Refuses a module that does not keep the contract."""
    network, *larger = (
        blueprint.build(made_up(*size, features, history_length), 0)
        for size in ((_USERS, _ITEMS), (_USERS + 1, _ITEMS), (_USERS, _ITEMS + 1))
    )
    anatomy, title = Anatomy(), blueprint.kind.__name__
    _find_axes(anatomy, title, *(tensors_of(each.module) for each in (network, *larger)))
    _checked_output(network, title)
    _check_numbering(anatomy, network, title)
    with seeded(0), torch.enable_grad():
        anatomy.sequential = _checked_output(network.train(), title).dim() == 3
        _try_a_step(anatomy, network)
    anatomy.private |= _declared_private(network.module, title)
    if not any(map(anatomy.is_shared, anatomy.split(tensors_of(network.module), _USERS)[1])):
        raise FedrecError(f"{title} has no shared parameter, so FedAvg has nothing to train.")
    return anatomy


def _find_axes(anatomy: Anatomy, title: str, tensors: Parameters, *larger: Parameters) -> None:
    if any(other.keys() != tensors.keys() for other in larger):
        raise FedrecError(f"{title} has parameters of their own for each user or item. Use tables.")
    for name, tensor in tensors.items():
        resized = any(other[name].shape != tensor.shape for other in larger)
        if (resized and not tensor.is_floating_point()) or not tensor.isfinite().all():
            anatomy.rebuilt.add(name)  # such as a list of all items' numbers, or a mask
            continue
        by_user, by_item = (np.subtract(other[name].shape, tensor.shape) for other in larger)
        mixed = by_user.any() and by_item.any() and (by_user != by_item).any()
        if mixed or by_user.sum() > 1 or not {*by_user, *by_item} <= {0, 1}:
            raise FedrecError(
                f"{title}.{name} must be a table with one row for each user, item or node."
            )
        if by_user.any():
            anatomy.user_axis[name] = int(by_user.argmax())
        if by_item.any():
            anatomy.item_axes[name] = np.flatnonzero(by_item).tolist()


def _checked_output(network: Network, title: str) -> Tensor:
    lines, length = np.arange(2), network.inputs.history_length
    output = network.output(lines, 2 * lines + 2, lines)
    shape = tuple(output.shape) if isinstance(output, Tensor) else ()
    if network.of_pairs:
        fits, wanted = shape in ((2,), (2, 1)), "one score for each pair"
    elif network.of_nodes:
        fits, wanted = shape[:-1] == (_USERS + _ITEMS,), "one vector for each node"
    else:
        fits = shape[:-1] in ((2,), (2, length)) and shape[-1] in (_ITEMS, _ITEMS + 1)
        wanted = "a score for every item, for each user or for each place of their history"
    if not fits:
        raise FedrecError(
            f"With these arguments, {title}.forward must return {wanted}. For 2 lines, {_USERS} "
            f"users and {_ITEMS} items it gave {shape or type(output).__name__}."
        )
    return output


def _check_numbering(anatomy: Anatomy, network: Network, title: str) -> None:
    """A table of another size would send users' rows to the server, or mix items up."""
    tensors = {}
    for name, tensor in tensors_of(network.module).items():
        if tensor.requires_grad:  # a table of zeros would pass for none
            noise = np.random.default_rng(0).normal(0, 0.1, tensor.shape)
            tensor = tensor.detach() + torch.tensor(noise, dtype=tensor.dtype)
        tensors[name] = tensor = tensor.clone()
        if name in anatomy.user_axis:
            _repeat_row(tensor, anatomy.user_axis[name], 0)
        for axis in anatomy.item_axes.get(name, ()):
            _repeat_row(tensor, axis, _ITEMS - 2 + _USERS * (name in anatomy.user_axis))
    lines = np.arange(2), np.array([2, 4])
    with torch.no_grad():
        scores, again = (network.using(tensors, network.scores, *lines) for _ in range(2))
    problems = {
        "draws random numbers when it is not training": (scores, again),
        "tells users apart by a tensor in which user u is not row u of num_users or num_nodes "
        "rows. That tensor would reach the server": scores.unbind(),
        "tells items apart by a tensor in which item i is not row i of num_items rows, nor row "
        "num_users + i of num_nodes. Items are numbered anew for scoring": scores[:, -2:].unbind(1),
    }
    for problem, (one, other) in problems.items():
        if not torch.allclose(one, other, 1e-4, 1e-5, equal_nan=True):
            raise FedrecError(f"{title} {problem}.")


def _repeat_row(tensor: Tensor, axis: int, row: int) -> None:
    tensor.select(axis, row + 1).copy_(tensor.select(axis, row))


def _try_a_step(anatomy: Anatomy, network: Network) -> None:
    module, rows = network.module, network.inputs.rows
    before = {name: buffer.clone() for name, buffer in module.named_buffers()}
    state, items = torch.get_rng_state(), np.column_stack([rows.item, rows.item + 3])
    loss = network.loss(np.arange(len(items)), items)
    after_forward, calls = torch.get_rng_state(), []
    for part in module.modules():
        part.register_forward_pre_hook(lambda called, _: calls.append(called))
    loss.backward()
    # By then the module has its own tensors back, and another client may have the generator.
    if calls or not torch.equal(after_forward, torch.get_rng_state()):
        raise FedrecError(
            f"{type(module).__name__} calls a layer or draws random numbers in its backward pass, "
            "as under torch.utils.checkpoint. Its gradients would be wrong here."
        )
    anatomy.draws = not torch.equal(state, after_forward)
    anatomy.trained = {name for name, p in module.named_parameters() if p.requires_grad}
    for name, buffer in module.named_buffers():
        if name in before.keys() - anatomy.rebuilt and not torch.equal(buffer, before[name]):
            anatomy.changing.add(name)
            if not buffer.is_floating_point():  # such as a count of batches, which has no mean
                anatomy.private.add(name)


def _declared_private(module: nn.Module, title: str) -> set[str]:
    declared, found = getattr(module, "private", ()), set()
    canonical = {id(tensor): name for name, tensor in tensors_of(module).items()}
    names = module.state_dict(keep_vars=True) | tensors_of(module)
    for start in [declared] if isinstance(declared, str) else declared:
        inside = {canonical[id(t)] for n, t in names.items() if f"{n}.".startswith(f"{start}.")}
        if not inside:
            raise FedrecError(
                f"{title}.private names {start!r}, which holds no parameter or buffer."
            )
        found |= inside
    return found

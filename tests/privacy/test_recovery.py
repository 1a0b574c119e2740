"""Secure sums that lose clients: the real server's side, and real clients' masks and shares."""

import itertools
import secrets
from base64 import b64encode
from contextlib import nullcontext
from dataclasses import replace
from fractions import Fraction
from math import prod

import numpy as np
import pytest
from flwr.app import Error, Message
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.optimize import milp

from client_app.masking import give_out_shares, mask
from client_app.store import ClientStore
from fedrec_flwr.config import parse
from fedrec_flwr.errors import Refusal
from fedrec_flwr.models.base import Question
from fedrec_flwr.privacy import masks, recovery, shamir
from fedrec_flwr.privacy.fixed_point import Expected
from fedrec_flwr.privacy.policy import upload_policy
from fedrec_flwr.privacy.recovery import Circle, Member
from fedrec_flwr.protocol import Greeting, Reply, Request, Setting, Task
from fedrec_flwr.simulation.local import LocalGrid
from fedrec_flwr.system.progress import Progress
from server_app.checkpoints import Checkpoints
from server_app.exchange.federation import ClientsLost, Federation
from server_app.exchange.sums import FederatedSums

QUESTION = Question("training", {"x": Expected((64,), 2**20)}, params={"after-round": 0})


class Sites(LocalGrid):
    """Each uploads its row of `values`. `silent(site, task)` says whose reply never arrives."""

    def __init__(self, folder, count, silent=lambda site, task: False, **settings):
        super().__init__(self._answer)
        self.values = np.random.default_rng(count).integers(-9999, 9999, (count, 64))
        self.stores = [ClientStore(folder, folder / str(site)) for site in range(count)]
        self.silent, self.min_partners, self.seen = silent, {}, []
        config = parse({"clients": count, "clip": 1, "min-clients": 1}, settings)
        checkpoints, policy = Checkpoints(folder / "server"), upload_policy(config)
        self.federation = Federation(
            self, Setting("run", config, b""), policy, checkpoints, Progress()
        )
        self.federation.greet()
        self.sums = FederatedSums(self.federation, checkpoints, Progress(), robust=False)

    def get_node_ids(self):
        return [2 + site for site in range(len(self.stores))]

    def _answer(self, message, _):
        site, request = message.metadata.dst_node_id - 2, Request.unpack(message.content)
        try:
            reply = self.reply(site, request)
        except Refusal as refusal:
            return Message(Error(2, str(refusal)), reply_to=message)
        self.seen.append((site, request, reply))
        if self.silent(site, request.task):
            return Message(Error(5, "offline"), reply_to=message)
        return Message(reply.pack(), reply_to=message)

    def reply(self, site, request):
        store = self.stores[site]
        if request.task == Task.HELLO:
            key = masks.public_key(store.renew_key()).hex()
            return Reply(greetings=[Greeting(str(site), str(site), key, False, False)])
        if request.task == Task.UNMASK:
            return Reply(shares=[give_out_shares(request, store, site)])
        words = request.upload_format.to_words(self.values[site].astype(float))
        sealed = mask(words, request, store, self.min_partners.get(site, 0))
        return Reply([words], shares=[sealed] if sealed else [])

    def total(self, question=QUESTION):
        return self.sums.secure_sum(Task.TRAIN, [(question, self.federation.everyone)])

    def messages(self, task):
        return {
            site: (request, reply) for site, request, reply in self.seen if request.task == task
        }


@settings(max_examples=60)
@given(st.lists(st.sampled_from([None] * 6 + [Task.TRAIN, Task.UNMASK]), min_size=3, max_size=9))
def test_with_any_dropouts_the_sum_is_the_survivors_or_stays_masked(tmp_path_factory, lost_at):
    count, folder = len(lost_at), tmp_path_factory.mktemp("sites")
    sites = Sites(folder, count, lambda site, task: lost_at[site] == task)
    survivors = [site for site, step in enumerate(lost_at) if step != Task.TRAIN]
    needed = -(-count // 2) + 1
    if (len(survivors) if count == 3 else lost_at.count(None)) >= needed:
        total, summed = sites.total()
        assert summed == survivors and (total["x"] == sites.values[survivors].sum(axis=0)).all()
        return
    with pytest.raises(ClientsLost):
        sites.total()
    # Too few uploads: no share was asked for. Too few shares: they fit any seed (see below).
    arrived = [site for site in sites.messages(Task.UNMASK) if lost_at[site] is None]
    assert len(arrived) < needed and (len(survivors) >= needed or not arrived)


@pytest.mark.parametrize(("count", "rate", "opens"), [(50, 0.2, True), (50, 0.5, False)])
def test_on_a_ring_too(count, rate, opens):
    (circle, members), random = roster_of(count, ring=True), np.random.default_rng(0)
    uploads = np.arange(count * 3, dtype=np.int32).reshape(count, 3)
    survivors = {one for one in range(count) if random.random() >= rate}
    expected, total = uploads[sorted(survivors)].sum(axis=0), np.zeros(3, np.int32)
    sealed = {one: members[one].mask(uploads[one]) for one in survivors}
    total += uploads[sorted(survivors)].sum(axis=0, dtype=np.int32)
    with nullcontext() if opens else pytest.raises(Refusal, match="too few"):
        answers = {h: shares_of(members[h], survivors, sealed) for h in survivors}
        recovery.unmask(total, circle, survivors, answers)
    assert (total == expected).all() == opens


def roster_of(count, ring=False):
    keys, circle = [masks.new_private_key() for _ in range(count)], Circle(count, ring)
    roster = [masks.public_key(key) for key in keys]
    return circle, [Member(circle, key, roster, b"nonce") for key in keys]


def shares_of(member, survivors, sealed):
    circle, own = member.circle, member.position
    owners = circle.owners(own, survivors)
    return member.give_out(survivors, b"".join(circle.parcel(sealed[o], o, own) for o in owners))


@given(st.integers(1, 12), st.integers(0, 5), st.randoms(use_true_random=True))
def test_shares_lie_on_one_polynomial_through_the_secret(threshold, spare, random):
    secret = shamir.numbers_of(secrets.token_bytes(64))
    shares = shamir.split(secret, threshold, threshold + spare)
    places = random.sample(range(threshold + spare), threshold)
    at_zero = sum(
        int(shares[own, 0]) * prod(Fraction(p + 1, p - own) for p in places if p != own)
        for own in places
    )
    assert (at_zero.numerator - int(secret[0]) * at_zero.denominator) % shamir.PRIME == 0
    assert (shamir.combine(shares[places], places) == secret).all()


def test_one_share_too_few_gives_a_uniform_guess():
    shares = shamir.split(np.zeros(20_000, shamir.NUMBER), 4, 6)
    assert stats.kstest(shamir.combine(shares[:3], range(3)) / shamir.PRIME, "uniform")[1] > 1e-8


def stripped(sites, victim, answers):
    """The victim's upload less every mask whose seed the answers give, under any survivors."""
    circle, words = (
        Circle(len(sites.stores)),
        sites.messages(Task.TRAIN)[victim][1].uploads[0].copy(),
    )
    shares = {}  # by the owner and its partner, and then by the holder
    for holder, survivors, answer in answers:
        masks_named = [(o, p) for o in sorted(survivors) for p in circle.revealed(o, survivors)]
        for name, share in zip(
            masks_named, np.frombuffer(answer, "<u2").reshape(-1, 8), strict=True
        ):
            shares.setdefault(name, {})[holder] = share
    for other in range(circle.count):
        most = max((shares.get(name, {}) for name in [(victim, other), (other, victim)]), key=len)
        if most:
            seed = shamir.combine(np.array(list(most.values())), list(most))
            masks.add_streams(words, [(recovery._key(seed), victim > other)])
    return words[:-1] / 2**10


def told(sites, holder, survivors):
    """What a holder answers to a server that names these survivors; nothing if it refuses."""
    sent, circle = sites.messages(Task.TRAIN), Circle(len(sites.stores))
    parcels = b"".join(circle.parcel(sent[o][1].shares[0], o, holder) for o in sorted(survivors))
    request = sent[holder][0]
    roster = replace(request.roster, keys=[request.roster.keys[one] for one in sorted(survivors)])
    question = Question("unmasking", {}, params={str(holder): b64encode(parcels).decode()})
    try:
        asked = replace(request, task=Task.UNMASK, roster=roster, question=question)
        return [(holder, survivors, sites.reply(holder, asked).shares[0])]
    except Refusal:
        return []


@pytest.mark.parametrize("protected", [True, False])
def test_a_server_that_calls_a_live_client_dropped_learns_nothing_of_it(
    tmp_path, monkeypatch, protected
):
    """It has the upload, gets the pairwise seeds, and then calls it alive to get its own."""
    sites, everyone = Sites(tmp_path, 5), set(range(5))
    list(sites.federation.exchange(Task.TRAIN, [(QUESTION, sorted(everyone))]))
    if not protected:  # a holder forgets which survivors it was told
        monkeypatch.setattr("client_app.masking.write_json", lambda *_, **__: None)
        monkeypatch.setattr("client_app.masking._pin_survivors", lambda *_: None)
    answers = [a for s in (everyone - {0}, everyone) for h in s for a in told(sites, h, s)]
    assert len(answers) == (5 if protected else 9)
    matches = (stripped(sites, 0, answers) == sites.values[0]).sum()
    assert matches == (0 if protected else 64)


@pytest.mark.parametrize(("count", "min_partners"), [(4, 0), (5, 0), (6, 0), (6, 4), (7, 3)])
def test_no_stories_about_the_survivors_cut_a_client_off_from_too_many(count, min_partners):
    """An integer program finds the smallest sum with client 0 whose masks all come off."""

    def smallest_sum(threshold):
        everyone, sizes = range(count), range(threshold, count + 1)
        stories = [set(s) for size in sizes for s in itertools.combinations(everyone, size)]
        for size in range(1, count + 1):
            needs = [[0 in story for story in stories]] + [
                [0 in story and other not in story for story in stories]
                for other in range(size, count)
            ]
            found = milp(
                np.ones(len(stories)),
                integrality=1,
                constraints=(np.array(needs), threshold, np.inf),
            )
            if found.success and found.fun <= count + 0.5:  # each holder is told one story
                return size

    threshold = Circle(count).threshold(min_partners)
    assert smallest_sum(threshold) > max(min_partners, 2) >= smallest_sum(threshold - 1)


def test_a_repeated_question_is_not_opened_over_other_survivors(tmp_path):
    sites = Sites(tmp_path, 5)
    sites.total()
    sites.silent = lambda site, task: site == 0
    with pytest.raises(ClientsLost, match="Lost 0"):
        sites.total()  # an honest server does not ask
    assert not any(told(sites, holder, {1, 2, 3, 4}) for holder in range(1, 5))
    assert told(sites, 1, {0, 1, 2, 3, 4})


def test_a_validation_that_rode_on_a_round_with_a_dropout_is_not_summed_over_all(tmp_path):
    sites = Sites(tmp_path, 4, lambda site, task: site == 0 and task == Task.TRAIN)
    question = replace(QUESTION, expects={"ranking": QUESTION.expects["x"]})
    sites.total(question)
    request = sites.messages(Task.TRAIN)[1][0]
    again = replace(request, task=Task.VALIDATE, roster=replace(request.roster, nonce="00"))
    with pytest.raises(Refusal, match="over other clients already"):
        sites.reply(1, again)


def test_no_share_is_given_for_fewer_partners_than_a_site_asks(tmp_path):
    sites = Sites(tmp_path, 6, lambda site, task: site < 2 and task == Task.TRAIN)
    sites.min_partners[5] = 4
    with pytest.raises(ClientsLost):
        sites.total()
    assert not any(told(sites, holder, {2, 3, 4, 5}) for holder in range(2, 6))


def test_under_shared_noise_no_share_exists_that_could_open_a_sum_without_a_client(tmp_path):
    sites = Sites(
        tmp_path, 5, lambda site, task: site == 0 and task == Task.TRAIN, epsilon=1, trust="shared"
    )
    with pytest.raises(ClientsLost):
        sites.total(replace(QUESTION, share=0.1))
    assert not any(reply.shares for _, _, reply in sites.seen)

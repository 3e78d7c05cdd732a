"""SARDINE and RecSim as worlds to play in. Their own code moves every user; the clock is ours.

None of them has return times, so a session is five requests a minute apart, there is one session
a day, and users start over 100 days. RecSim comes with the `benchmarks` group of dependencies.
"""

import copy

import numpy as np
import polars as pl

from longgame.worlds.engagement import DAY
from longgame.worlds.play import Draws, History, at_random, numbered_items, user_ids

SESSION, RECSIM_ITEMS = 5, 60


class OutsideUsers:
    """A `Population` with one copy of an outside simulator's user model for each user."""

    def __init__(self, world, count, seed):
        self.world, self.item_ids, self.list_length = world, world.item_ids, world.list_length
        random = np.random.default_rng([world.seed, seed])
        self.draws = Draws(count, world.seed, seed)
        self.models = [world.new_user(int(each)) for each in random.integers(2**32, size=count)]
        self.start = random.uniform(0, 100 * DAY, count)
        self.requests, self.is_done = np.zeros(count, np.int64), np.zeros(count, bool)
        first = self.tastes(np.arange(count)).round(4)
        names = [f"taste_{topic}" for topic in range(first.shape[1])]
        self.features = pl.DataFrame(first, names, orient="row") if names else None

    @property
    def session(self):
        return self.requests // SESSION

    @property
    def clock(self):
        return self.start + DAY * self.session + 60 * (self.requests % SESSION)

    @property
    def active(self):
        return np.flatnonzero(~self.is_done)

    def tastes(self, users):
        return np.array([self.world.tastes(self.models[user]) for user in users])

    def scores(self, users):
        return self.world.scores(self, users)

    def show(self, users, lists):
        feedback = np.zeros(lists.shape)
        luck = (2**32 * self.draws.uniform("step", users, self.requests[users])).astype(np.int64)
        for row, user in enumerate(users):
            step = self.world.step(self.models[user], lists[row], luck[row])
            feedback[row], self.is_done[user] = step
        self.requests[users] += 1
        return {"feedback": feedback}


class Outside:
    """What `Feed` offers, for a simulator that is not ours."""

    list_length = 1

    def logged(self):
        users = OutsideUsers(self, self.n_users, 0)
        return History(users, scored=self.list_length > 1).run(self.logging_policy)

    def play(self, policy, n_users, seed=0):
        return History(OutsideUsers(self, n_users, seed + 1)).run(policy)

    def tables(self, logged):
        """The side tables, by the name of `fit`'s argument."""
        features = logged.population.features
        if features is None:
            return self.item_tables()
        users = features.select(user_ids(np.arange(features.height)), pl.all())
        return self.item_tables() | {"users": users}


class Sardine(Outside):
    """SingleItem-BoredInf: five clicks running on one topic bore the user for five requests."""

    def __init__(self, seed, n_users=1_000):
        import sardine_task

        self.seed, self.n_users, self.steps = seed, n_users, sardine_task.STEPS
        self.simulator = sardine_task.make().unwrapped
        self.vectors = self.simulator.item_embedd
        self.item_ids = numbered_items(len(self.vectors))

    def new_user(self, seed):
        user = copy.copy(self.simulator)
        user.reset(seed=seed)
        return user

    def tastes(self, user):
        return user.cur_user_embedd

    def step(self, user, items, luck):
        clicks = user.step(items)[1]  # each user has a generator of their own
        return clicks, user.t > self.steps

    def scores(self, population, users):
        """The logging policy asks for the user's tastes plus noise."""
        topics = self.vectors.shape[1]
        counters = topics * population.requests[users, None] + np.arange(topics)
        noise = population.draws.normal("query", users[:, None], counters)
        return (population.tastes(users) + 0.2 * noise).clip(0, 1) @ self.vectors.T

    def logging_policy(self, request):
        return request.best(request.scores)

    def informed(self, request):
        """The most relevant item, outside any topic that one more click would make boring."""
        users = [request.population.models[user] for user in request.users]
        recent = np.array([user.norm_recent_topics_hist for user in users])
        is_risky = recent > 1 - 1.5 / self.simulator.boredom_thresh
        relevance = request.population.tastes(request.users) @ self.vectors.T
        return request.best(relevance - is_risky[:, self.simulator.item_comp])

    def item_tables(self):
        vectors = pl.DataFrame(self.vectors, orient="row").rename(lambda name: f"x{name[7:]}")
        return {"item_vectors": vectors.select(self.item_ids, pl.all())}


class RecSim(Outside):
    """A fixed catalogue, stepped as RecSim's own `Environment.step` does."""

    def __init__(self, seed, n_users, sampler):
        self.seed, self.n_users = seed, n_users
        self.documents = [sampler.sample_document() for _ in range(RECSIM_ITEMS)]
        self.item_ids = numbered_items(RECSIM_ITEMS)

    def step(self, user, items, luck):
        np.random.seed(luck)  # noqa: NPY002  (RecSim draws from NumPy's global generator)
        documents = [self.documents[item] for item in items]
        responses = user.simulate_response(documents)
        user.update_state(documents, responses)
        feedback = [response.create_observation()[self.feedback] for response in responses]
        return feedback, user.is_terminal()


class InterestEvolution(RecSim):
    """Watching spends a budget of minutes, and a good video gives some of them back."""

    feedback = "watch_time"

    def __init__(self, seed, n_users=1_500, list_length=1):
        from recsim.environments import interest_evolution

        sampler = interest_evolution.UtilityModelVideoSampler(seed=seed)
        super().__init__(seed, n_users, sampler)
        self.list_length = list_length
        self.topic = np.array([document.cluster_id for document in self.documents])
        self.topic_quality = sampler.cluster_means

    def new_user(self, seed):
        from recsim.choice_model import MultinomialProportionalChoiceModel
        from recsim.environments.interest_evolution import IEvUserModel

        return IEvUserModel(self.list_length, MultinomialProportionalChoiceModel, seed=seed)

    def tastes(self, user):
        return user.create_observation()

    def scores(self, population, users):
        return 2 * population.tastes(users)[:, self.topic]

    def logging_policy(self, request):
        return request.best(request.scores + request.gumbel())

    def informed(self, request):
        return request.best(request.scores / 2 + self.topic_quality[self.topic])

    def item_tables(self):
        topics = [f"topic{topic:02d}" for topic in self.topic]
        return {"items": pl.DataFrame({"item": self.item_ids, "topic": topics})}


class Satisfaction(RecSim):
    """Chocolate engages now and kale satisfies later. Users' sensitivity decides which is best."""

    feedback = "engagement"

    def __init__(self, seed, n_users=1_500, *, kale):
        from recsim.environments.long_term_satisfaction import LTSDocumentSampler

        super().__init__(seed, n_users, LTSDocumentSampler(seed=seed))
        self.kale = kale
        self.chocolate = np.array([document.clickbait_score for document in self.documents])

    def new_user(self, seed):
        import gin
        from recsim.environments import long_term_satisfaction as lts

        with gin.config_scope("kale" if self.kale else None):
            gin.bind_parameter("kale/LTSStaticUserSampler.sensitivity", 0.05)
            gin.bind_parameter("kale/LTSStaticUserSampler.memory_discount", 0.9)
            return lts.LTSUserModel(1, lts.LTSUserState, lts.LTSResponse, seed=seed)

    def tastes(self, user):
        return ()

    def scores(self, population, users):
        return np.zeros((len(users), RECSIM_ITEMS))

    logging_policy = staticmethod(at_random)

    def informed(self, request):
        return request.best(request.scores + (-1 if self.kale else 1) * self.chocolate)

    def item_tables(self):
        return {"items": pl.DataFrame({"item": self.item_ids, "chocolate": self.chocolate})}

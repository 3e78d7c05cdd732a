"""RLSVI on an environment of one's own, where the large reward takes twelve costly steps."""

import gymnasium
import numpy as np

from longgame import explore

LESSONS = 12


class Course(gymnasium.Env):
    """Each day, show an advert (a sure 0.1, and the student leaves) or teach a lesson (a small
    cost, and it sinks in nine times in ten). A student who finishes the course pays 5."""

    observation_space = gymnasium.spaces.Discrete(LESSONS + 1)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.learnt = 0
        return self.learnt, {}

    def step(self, action):
        if action == 0:
            return self.learnt, 0.1, True, False, {}
        self.learnt += int(self.np_random.random() < 0.9)
        finished = self.learnt == LESSONS
        return self.learnt, 5.0 if finished else -0.01, finished, False, {}


for name, kind in [("ε-greedy", explore.TabularLSVI), ("RLSVI", explore.TabularRLSVI)]:
    agent = kind(n_states=LESSONS + 1, n_actions=2, horizon=20, seed=0)
    episodes = explore.run(agent, Course(), episodes=300, seed=0)
    print(f"{name}, mean return of the last 100 students: {np.mean(episodes.returns[-100:]):.2f}")

"""Simulators whose truth is known. Importing this package registers them with Gymnasium."""

from gymnasium import register

register("longgame/Bridge-v0", "longgame.worlds.bridge:BridgeEnv")
register("longgame/Chain-v0", "longgame.worlds.chain:ChainEnv")
register("longgame/DeepSea-v0", "longgame.worlds.deep_sea:DeepSeaEnv")
register("longgame/Engagement-v0", "longgame.worlds.engagement:EngagementEnv")

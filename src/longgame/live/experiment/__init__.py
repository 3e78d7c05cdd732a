"""The live experiment: Longgame's users against those who were randomly held out."""

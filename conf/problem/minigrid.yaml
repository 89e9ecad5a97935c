name: minigrid
kwargs:
  fully_obs: true

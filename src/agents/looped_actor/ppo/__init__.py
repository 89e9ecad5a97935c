"""PPO, compiled whole, on the JAX form of any problem."""

name: gymnasium
id: CartPole-v1
kwargs: {}
solved_return: null
max_steps: null

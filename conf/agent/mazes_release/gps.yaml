# What experiment=mazes_release sets for GPS alone, since the other learners have no such parts.
actor: {learning_rate: 0.003}
critic: {by_first_move: true}
penalties: {length: 0.003, latent: 0.003}

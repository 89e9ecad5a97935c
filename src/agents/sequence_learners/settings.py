"""The settings of DQN, DAR, TempoRL and GPS. A step is one move of one environment. This imports without JAX."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from harness import Settings, TrainerSettings, UserPath

Count = Annotated[int, Field(ge=1, le=1_000_000_000)]
CountOrZero = Annotated[int, Field(ge=0, le=1_000_000_000)]
Size = Annotated[int, Field(ge=1, le=65_536)]
Moves = Annotated[int, Field(ge=1, le=64)]
Share = Annotated[float, Field(ge=0, le=1)]
Rate = Annotated[float, Field(gt=0, le=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Band = Annotated[list[CountOrZero], Field(min_length=2, max_length=2)]


class NetworkSettings(Settings):
    """The architecture that all the learners' networks share."""

    inputs: Literal["planes", "codes"] = "planes"
    """What the network reads: a plane for each kind of cell, or the frame's integer codes as they are."""
    channels: list[Size] = Field(default=[])
    """The channels of each 2 by 2 convolution. With none, the dense layers read the cells directly."""
    dense: list[Size] = Field(default=[128, 128], min_length=1)
    """The widths of the hidden dense layers."""
    position_codes: Annotated[int, Field(ge=0, le=1024, multiple_of=4)] = 32
    """The size of the sinusoidal positional encoding of the agent's cell, and of the goal's. 0 turns it off."""
    position_base: Annotated[float, Field(ge=1, allow_inf_nan=False)] = 20.0
    """The base of that encoding, whose frequencies fall from 1 towards one over this."""
    offset_radius: Annotated[int, Field(ge=0, le=64)] = 0
    """The network also reads the goal's offset from the agent, clipped to this many cells. 0 turns that off."""


class ExplorationSettings(Settings):
    """The schedule of epsilon-greedy exploration."""

    first: Share = 1.0
    """The probability of a random decision (epsilon) at the start of training."""
    last: Share = 0.1
    """The value that epsilon falls to linearly."""
    share: Share = 0.1
    """The share of the steps over which epsilon falls (`exploration_fraction`)."""
    bonus: Weight = 0.0
    """In training, a move earns this over the root of the visits to its state (count-based exploration)."""


class TargetSettings(Settings):
    """How a target network follows the online one."""

    rate: Rate = 0.05
    """The rate of the target network's Polyak averaging (tau). 1 copies the online network."""
    every: Count = 16
    """The number of steps between two updates of the target network."""


class ValidationSettings(Settings):
    """Validation during training, on further starts of `train`."""

    every: Count = 20_000
    """The number of steps between validations. There is also one at the end."""
    greedy: bool = True
    """Whether validation plays greedily. If not, it samples as `play.greedy=false` does."""
    keep_best: bool = True
    """Whether the weights that validated best, by solve rate and then return, are exported. If not, the last are."""


class PlaySettings(Settings):
    """How the exported controller plays, unless `controller.options` says otherwise."""

    greedy: bool = True
    """Whether the controller plays greedily. If not, GPS samples each move, and the others are epsilon-greedy."""
    epsilon: Share = 0.05
    """The probability of a random decision, for a baseline that does not play greedily."""
    stop_at_revisit: bool = False
    """Whether a plan is cut before a move into a cell that was visited. This needs the full view."""


class SequenceSettings(TrainerSettings):
    """The settings that all four learners have."""

    steps: CountOrZero = 100_000
    """The environment steps to train for (`total_timesteps`), rounded down to whole calls of the compiled loop."""
    steps_per_call: Count = 4000
    """The number of steps in one call of the compiled loop, which gives one point of the curves."""
    envs: Size = 32
    """The number of parallel environments (`num_envs`)."""
    train_starts: Annotated[int, Field(ge=1, le=1_000_000)] = 2000
    """The number of distinct starts to train on."""
    valid_starts: Annotated[int, Field(ge=0, le=100_000)] = 200
    """The number of further starts of `train` that are only validated on. With 0, there is no validation."""
    learning_starts: CountOrZero = 1000
    """The number of steps of random decisions before the first update."""
    update_every: Size = 16
    """The number of steps for each update (`train_frequency`). It must divide `envs`, or be a multiple of it."""
    batch_size: Size = 128
    """The number of transitions in an update."""
    replay_size: Count = 50_000
    """The number of transitions that a replay buffer holds (`buffer_size`)."""
    learning_rate: Positive = 1e-3
    """Adam's learning rate for the Q networks."""
    anneal: bool = True
    """Whether every learning rate falls linearly to 0 at the end of training."""
    l2: Weight = 0.0
    """The coefficient of the L2 penalty. This multiple of the weights is added to their gradient."""
    clip_gradient: Positive | None = None
    """If this is set, each entry of a gradient is clipped to this size (clipping by value)."""
    loss: Literal["mse", "huber"] = "mse"
    """The loss between a Q value and its target."""
    discount: Share = 0.99
    """The discount factor (gamma)."""
    discounting: Literal["per_move", "per_plan"] = "per_move"
    """Whether a plan's rewards are discounted move by move, or added up and discounted once, as GPS was published."""
    least_value: Annotated[float, Field(lt=1, allow_inf_nan=False)] | None = None
    """If this is set, the next state's value in a TD target is clipped to between this and 1."""
    evaluate: Literal["online", "target"] = "online"
    """The network whose weights are validated and exported."""
    network: NetworkSettings = NetworkSettings()
    exploration: ExplorationSettings = ExplorationSettings()
    target: TargetSettings = TargetSettings()
    validation: ValidationSettings = ValidationSettings()
    play: PlaySettings = PlaySettings()

    @property
    def steps_per_round(self) -> int:
        """The loop plays this many steps, then makes the updates that are due for them."""
        return max(self.envs, self.update_every)

    @property
    def longest_plan(self) -> int:
        return 1

    @model_validator(mode="after")
    def _sizes_fit(self) -> Self:
        if self.steps_per_round % min(self.envs, self.update_every):
            raise ValueError(f"one of envs ({self.envs}) and update_every ({self.update_every}) must divide the other")
        if 0 < self.steps < self.steps_per_round:
            raise ValueError(f"steps ({self.steps}) must be 0, or at least {self.steps_per_round}")
        if self.replay_size < (least := self.envs * (self.longest_plan + 1)):
            raise ValueError(f"replay_size ({self.replay_size}) must be at least {least}, for one step of every game")
        return self


class DqnSettings(SequenceSettings):
    """The settings of `agent=dqn`."""

    double: bool = True
    """Whether to use double Q-learning, where the online network chooses the action that the target one values."""


class DarSettings(DqnSettings):
    """The settings of `agent=dar`."""

    repeats: Annotated[list[Moves], Field(min_length=1)] | Moves = Field(default=[1, 5, 10])
    """The numbers of times that a move may be repeated: a list, or a maximum that allows every count up to it."""
    extra_move: bool = False
    """Whether each repeat plays one move more than its count, as in the authors' release."""
    learn_from: Literal["plans", "moves"] = "plans"
    """Whether a repeat is one transition, or each of its moves is one, as in the authors' release."""

    @property
    def lengths(self) -> tuple[int, ...]:
        counts = range(1, self.repeats + 1) if isinstance(self.repeats, int) else self.repeats
        return tuple(count + self.extra_move for count in counts)

    @property
    def longest_plan(self) -> int:
        return max(self.lengths)


class TempoRlSettings(DqnSettings):
    """The settings of `agent=temporl`."""

    max_repeat: Moves = 10
    """The most moves of one decision (the maximum skip length)."""
    skip: Literal["shared", "separate", "input"] = "shared"
    """What gives the skip values: a second head, a separate network, or the one network with the skip as an input."""
    action_features: Size = 10
    """The width of the linear layer through which the skip head gets the move."""
    action_encoding: Literal["one_hot", "index"] = "one_hot"
    """How the move is encoded for that layer. The authors' release uses `index`."""

    @property
    def longest_plan(self) -> int:
        return self.max_repeat


class VaeSettings(Settings):
    """The variational autoencoder whose decoder GPS acts through."""

    recipe: Literal["corrected", "published"] = "corrected"
    """The VAE's loss. `published` normalises the logits, has a sigmoid loss, and scales noise by the log-variance."""
    latent: Size = 16
    """The size of the latent vector, which is also the actor's output."""
    hidden: list[Size] = Field(default=[16, 32], min_length=1)
    """The widths of the decoder's hidden layers. The encoder has them in reverse, and one more."""
    batches: Count = 4000
    """The number of gradient steps of pretraining."""
    batch_size: Size = 64
    """The number of sequences in each gradient step."""
    learning_rate: Positive = 1e-2
    """Adam's learning rate. In the corrected recipe it falls linearly to 0."""
    l2: Weight = 0.0
    """The coefficient of the L2 penalty. This multiple of the weights is added to their gradient."""
    kl_weight: Weight = 0.1
    """The coefficient of the KL divergence from a standard normal (beta)."""
    seed: CountOrZero | None = None
    """The seed of pretraining. With null it is the run's."""
    cache: bool = True
    """Whether the decoder is kept in the user's cache folder, for other runs with the same settings."""


class DecoderSettings(Settings):
    """The decoder, which turns the actor's latent into a plan."""

    start: Literal["pretrained", "random"] = "pretrained"
    """Where the decoder's first weights come from. `random` needs `train`."""
    file: UserPath | None = None
    """The path of a GPS controller's weights.safetensors, whose decoder is used in place of pretraining one."""
    train: bool = False
    """Whether the actor's loss also trains the decoder (GPS-E2E)."""
    learning_rate: Positive = 1e-4
    """Adam's learning rate for the decoder, if it is trained."""
    l2: Weight = 0.0
    """The coefficient of the decoder's L2 penalty. This multiple of the weights is added to their gradient."""
    sampling: Literal["gumbel", "argmax"] = "gumbel"
    """How training picks tokens: by straight-through Gumbel-softmax, or by argmax with a sigmoid's gradient."""
    temperature: Positive = 4.0
    """The temperature of that softmax or sigmoid. It changes the gradient, but not which tokens are picked."""
    end_token: Literal["corrected", "published"] = "corrected"
    """The rule for the end token. `corrected` bars it from the first slot, and pads the slots after it."""
    empty_reward: Annotated[float, Field(allow_inf_nan=False)] = -20.0
    """The reward that is stored for an empty plan. Only `end_token=published` makes such plans."""


class ActorSettings(Settings):
    """The settings of GPS's actor, which proposes a latent for the decoder."""

    learning_rate: Positive = 3e-3
    """Adam's learning rate for the actor."""
    every: Count | None = None
    """The steps for each update of the actor, a multiple of `update_every`. With null it is `update_every`."""
    target: TargetSettings = TargetSettings()
    heads: Annotated[int, Field(ge=1, le=64)] = 1
    """The number of the actor's heads. Each proposes a plan, and the critic picks one."""
    head_sampling: Share = 0.1
    """The probability, in training, that the head is sampled from the softmax of the values."""
    head_temperature_first: Positive = 20.0
    """The initial temperature of the softmax that weights the heads in the actor's loss."""
    head_temperature_last: Positive = 0.1
    """The value that this temperature falls to linearly."""
    head_temperature_steps: Count = 30_000
    """The number of steps over which it falls."""


class CriticSettings(Settings):
    """The settings of GPS's critic, which estimates the value of a plan."""

    encoding: Literal["dueling", "one_hot", "integers", "softmax"] = "dueling"
    """How the critic gets a plan's tokens. `dueling` is `one_hot`, with an output for each first move as DQN has."""
    softmax_temperature: Positive = 0.01
    """The temperature of the encoding `softmax`."""
    position_codes: bool = True
    """Whether the critic gets the positional encodings too, as the baselines' Q networks do."""


class SubsequenceSettings(Settings):
    """The parts of a plan that are stored in the replay buffer, beside the whole."""

    moves: bool = True
    """Whether each single move is stored."""
    prefixes: bool = True
    """Whether each prefix of two moves or more is stored."""
    suffixes: bool = True
    """Whether each suffix of two moves or more is stored."""
    stride: Moves = 1
    """Prefixes end, and suffixes begin, only after multiples of this many moves."""


class PenaltySettings(Settings):
    """The coefficients of the regularisers in the actor's loss."""

    length: Weight = 0.003
    """The penalty for each move by which a plan is too short or too long for its band."""
    length_bands: list[Band] = Field(default=[[4, 10]], min_length=1)
    """The least and the most moves of a plan: one band for all heads, or one for each."""
    similarity: Weight = 0.0
    """The coefficient of the mean absolute cosine similarity between the heads' latents."""
    empty: Weight = 0.0
    """The coefficient of the share of plans that are empty."""
    latent: Weight = 0.003
    """The coefficient of the latent's mean square, which keeps it in the region where the decoder was trained."""


class GpsSettings(SequenceSettings):
    """The settings of `agent=gps`."""

    learning_rate: Positive = 3e-3
    """Adam's learning rate for the critic."""
    slots: Annotated[int, Field(ge=2, le=64)] = 10
    """The most moves of a plan (the maximum sequence length)."""
    vae: VaeSettings = VaeSettings()
    decoder: DecoderSettings = DecoderSettings()
    actor: ActorSettings = ActorSettings()
    critic: CriticSettings = CriticSettings()
    subsequences: SubsequenceSettings = SubsequenceSettings()
    penalties: PenaltySettings = PenaltySettings()

    @property
    def longest_plan(self) -> int:
        return self.slots

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        bands, decoder = self.penalties.length_bands, self.decoder
        if (self.actor.every or 0) % self.update_every:
            raise ValueError(
                f"actor.every ({self.actor.every}) must be a multiple of update_every ({self.update_every})"
            )
        if len(bands) not in (1, self.actor.heads) or any(least > most for least, most in bands):
            raise ValueError("penalties.length_bands must hold one [least, most], or one for each of actor.heads")
        if decoder.start == "random" and (decoder.file or not decoder.train):
            raise ValueError("decoder.start=random needs decoder.train=true, and no decoder.file")
        return self

#pragma once

namespace trainer {

/// How the learning rate changes over a run, as a factor of the optimizer's.
struct Schedule {
  enum class Kind {
    constant,
    cosine,   ///< Falls along half a cosine, from the end of the warm-up to 0 at the end of the last epoch.
    plateau,  ///< Is cut each time that `plateau_epochs` pass without a better result.
  };

  Kind kind = Kind::constant;
  double warmup = 0;  ///< The epochs, whole or not, over which the rate rises in a line from 0.
  int plateau_epochs = 3;
  double plateau_factor = 0.5;
};

}  // namespace trainer

// Compiled once for each instruction set, with GENFAST_KERNEL_SET naming the table to define.
#include "groups.h"
#include "linear.h"
#include "signs.h"

namespace genfast {
namespace {

template <class T>
constexpr Kernels<T> kKernels{grouped_features<T>,
                              grouped_features_backward<T>,
                              feature_phases_to_keep<T>,
                              grouped_contract<T>,
                              phases_to_keep<T>,
                              matching_loss<T>,
                              ball_distance_sq<T>,
                              enclosing_loss<T>,
                              signs<T>,
                              linear<T>,
                              linear_backward<T>};

}  // namespace

const KernelSet GENFAST_KERNEL_SET{kKernels<float>, kKernels<double>};

}  // namespace genfast

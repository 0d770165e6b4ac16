// How the blocks of a tile exchange a group's vectors. In each step every block receives one *message* in its
// shared memory, a piece from each block. Forward the pieces are broadcast, and backward each has one
// addressee.
//
//   cluster   sender --st.async, or a multicast--> the peer's shared memory, counted by an mbarrier
//   ring      sender --st.relaxed--> L2 <--ld.relaxed, until the tags match-- cell warps --> shared memory
//
// Messages take turns in two buffers, and nobody says when one is free. Nobody has to: a piece of message
// n + 2 depends on all of message n + 1, whose pieces were computed after their blocks had read message n.
//
// Both have the same members, which a kernel calls in this order for each message:
//
//   broadcast      forward: each cell thread gives its units
//   send, sent     backward: each MMA warp gives its sums, two spans at a time, and says that it is done
//   deliver        the group's cell threads bring the message to shared memory
//   wait, message  its readers: the MMA warps forward, and the cell warps backward
//   release        the group's cell threads, once they know that it has been waited for
//
// The whole block calls open at its start, await_peers after a barrier that follows, and close at its end.
#pragma once

#include <type_traits>

#include "fused/cluster_exchange.cuh"
#include "fused/ring_exchange.cuh"

namespace trainer::internal::cuda {

template <Format format, SplitGeometry shape, Addressing addressing>
using Exchange = std::conditional_t<shape.in_cluster(), ClusterExchange<format, shape, addressing>,
                                    RingExchange<format, shape, addressing>>;

}  // namespace trainer::internal::cuda

// Local moving, with `lanes` threads per node. primitives/local_moves.py defines the results.
// Weights and masses are integers, so the order of the atomic additions does not matter.
#include "runtime/common.cuh"

constexpr int MOVE_THREADS = 512, EMPTY_SLOT = -1;

// `totals` is zero, and receives the cuts and then the masses.
extern "C" __global__ void __launch_bounds__(256)
initialize_moves(const int* starts, const int* indices, const double* weights, int n, int lanes,
                 const double* masses, const int* initial_labels, int k, int* labels, int* targets,
                 int* is_active, double* totals) {
  const Offset node = get_thread_index() / lanes;
  const int part = threadIdx.x % lanes, label = node < n ? initial_labels[node] : 0;
  double cut = 0, cut_edge_count = 0;
  if (node < n) {
    for (Offset edge = Offset(starts[node]) + part; edge < starts[node + 1]; edge += lanes) {
      if (initial_labels[indices[edge]] != label) cut += weights[edge], ++cut_edge_count;
    }
  }
  cut = sum_lanes(cut, lanes), cut_edge_count = sum_lanes(cut_edge_count, lanes);
  if (node >= n || part != 0) return;
  labels[node] = targets[node] = label, is_active[node] = cut_edge_count > 0;
  if (cut > 0) atomicAdd(totals + label, cut);
  atomicAdd(totals + k + label, masses[node]);
}

// A node moves at most once in a sweep. `labels` holds the clusters at the start of the sweep,
// and `targets` those after the moves chosen so far.
struct Sweep {
  const int *starts, *indices;
  const double *weights, *masses, *min_masses;
  double penalty;  // negative for the normalized cut
  int must_lower_cut, k, lanes, stride;
  int *labels, *targets, *is_active;
  double *cuts, *cluster_masses;
  int* slot_labels;  // a hash table for each node, with 1.5 slots per edge
  double* slot_links;

  // The cluster of `node` at the start of `round`.
  __device__ __forceinline__ int get_label(int node, int round) const {
    return node % stride == round ? labels[node] : targets[node];
  }

  __device__ __forceinline__ void add_link(Offset first_slot, int capacity, int label,
                                           double weight) const {
    const unsigned hash = capacity == k ? label : label * 2654435761u >> 1;
    for (int slot = hash % capacity;; slot = slot + 1 == capacity ? 0 : slot + 1) {
      const int found = atomicCAS(slot_labels + first_slot + slot, EMPTY_SLOT, label);
      if (found == EMPTY_SLOT || found == label) {
        atomicAdd(slot_links + first_slot + slot, weight);
        return;
      }
    }
  }

  // The whole warp must call this. Lanes without an active node pass -1.
  __device__ __forceinline__ void choose_target(int node, int round) const {
    const int part = threadIdx.x % lanes, source = node < 0 ? 0 : labels[node];
    const double mass = node < 0 ? 0 : masses[node], remainder = cluster_masses[source] - mass;
    const bool can_move = node >= 0 && remainder >= min_masses[source];
    const Offset start = can_move ? starts[node] : 0, end = can_move ? starts[node + 1] : 0;
    const Offset first_slot = start + start / 2;
    const int capacity = min(end + end / 2 - first_slot, Offset(k));
    for (int slot = part; slot < capacity; slot += lanes) {
      slot_labels[first_slot + slot] = EMPTY_SLOT, slot_links[first_slot + slot] = 0;
    }
    __syncwarp();
    double degree = 0, own_link = 0;
    for (Offset edge = start + part; edge < end; edge += lanes) {
      const int label = get_label(indices[edge], round);
      const double weight = weights[edge];
      degree += weight;
      if (label == source) own_link += weight;
      else if (weight > 0) add_link(first_slot, capacity, label, weight);
    }
    __syncwarp();
    degree = sum_lanes(degree, lanes), own_link = sum_lanes(own_link, lanes);

    double best_loss = 0;  // the negated gain
    int best_target = source;
    for (int slot = part; slot < capacity; slot += lanes) {
      const int target = slot_labels[first_slot + slot];
      if (target == EMPTY_SLOT) continue;
      const double link = slot_links[first_slot + slot], target_mass = cluster_masses[target];
      if (must_lower_cut && link <= own_link) continue;
      double gain = (link - own_link) - penalty * mass * (target_mass - remainder);
      if (penalty < 0) {
        gain = (cuts[source] / fmax(cluster_masses[source], 1.0) -
                (cuts[source] - degree + 2 * own_link) / fmax(remainder, 1.0)) +
               (cuts[target] / fmax(target_mass, 1.0) -
                (cuts[target] + degree - 2 * link) / fmax(target_mass + mass, 1.0));
      }
      if (precedes(-gain, target, best_loss, best_target)) best_loss = -gain, best_target = target;
    }
    for (int step = lanes / 2; step > 0; step /= 2) {
      const double loss = __shfl_xor_sync(FULL_MASK, best_loss, step);
      const int target = __shfl_xor_sync(FULL_MASK, best_target, step);
      if (precedes(loss, target, best_loss, best_target)) best_loss = loss, best_target = target;
    }
    if (node < 0 || part != 0) return;
    is_active[node] = 0;
    if (best_loss < 0) targets[node] = best_target;
  }

  __device__ __forceinline__ void apply_move(int node, int round) const {
    const int part = threadIdx.x % lanes, source = labels[node], target = targets[node];
    if (source == target) return;
    double source_change = 0, target_change = 0;
    for (Offset edge = Offset(starts[node]) + part; edge < starts[node + 1]; edge += lanes) {
      const int other = indices[edge], before = get_label(other, round), after = targets[other];
      const double weight = weights[edge];
      if (after != target) is_active[other] = 1;
      // A neighbor that also moves accounts for its own direction of the edge.
      const bool stays = before == after;
      source_change += before != source ? -weight : stays ? weight : 0;
      target_change += after != target ? weight : stays ? -weight : 0;
    }
    atomicAdd(cuts + source, source_change), atomicAdd(cuts + target, target_change);
    if (part != 0) return;
    atomicAdd(cluster_masses + source, -masses[node]);
    atomicAdd(cluster_masses + target, masses[node]);
  }
};

// Phase 2r chooses the moves of round r, phase 2r + 1 applies them, and phase 2 * stride ends the
// sweep. Only a launch of a single block may run more than one phase.
extern "C" __global__ void __launch_bounds__(MOVE_THREADS, 1)
run_move_phases(const int* starts, const int* indices, const double* weights, int n, int lanes,
                const double* masses, const double* min_masses, double penalty, int must_lower_cut,
                int k, int* labels, int* targets, int* is_active, double* totals, int* slot_labels,
                double* slot_links, int stride, int first_phase, int end_phase) {
  const Sweep sweep{starts, indices, weights, masses, min_masses, penalty, must_lower_cut, k,
                    lanes, stride, labels, targets, is_active, totals, totals + k, slot_labels,
                    slot_links};
  for (int phase = first_phase; phase < end_phase; ++phase) {
    const int round = phase / 2;
    if (round == stride) {
      for (Offset node = get_thread_index(); node < n; node += get_thread_count()) {
        labels[node] = targets[node];
      }
      return;
    }
    const Offset step = get_thread_count() / lanes * stride;
    for (Offset first = round; first < n; first += step) {
      const Offset node = first + get_thread_index() / lanes * stride;
      if (phase % 2) {
        if (node < n) sweep.apply_move(node, round);
      } else {
        const bool has_node = node < n && is_active[node];
        if (__ballot_sync(FULL_MASK, has_node)) sweep.choose_target(has_node ? node : -1, round);
      }
    }
    __syncthreads();
  }
}

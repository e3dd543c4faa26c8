package tags

import "strconv"

// The tags of a replacement. Every later release must read them.
const (
	// Generation is on a load balancer that replaced another, and on its parts. It counts from 1.
	Generation = MooringPrefix + "generation"
	// Replacement holds a cloud.ReplacementRecord, on both load balancers.
	Replacement = MooringPrefix + "replacement"
)

// WithGeneration adds the tag, unless the generation is the first.
func (t Set) WithGeneration(generation int) Set {
	if generation == 0 {
		return t
	}
	return t.With(Set{Generation: strconv.Itoa(generation)})
}

// generation is zero without the tag, or with a value that Mooring did not write.
func (t Set) generation() int {
	generation, err := strconv.ParseUint(t[Generation], 10, 16)
	if err != nil {
		return 0
	}
	return int(generation)
}

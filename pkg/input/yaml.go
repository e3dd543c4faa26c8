package input

import (
	"fmt"

	yamlv3 "go.yaml.in/yaml/v3"
)

// YAMLLimits bound one YAML document, with its aliases expanded.
type YAMLLimits struct {
	// Subject names the document in errors.
	Subject string
	// Values counts keys, values and list items.
	Values    int
	MiB       int
	KeyLength int
}

// Check measures a document without expanding its aliases in memory.
func (l YAMLLimits) Check(document []byte) error {
	var root yamlv3.Node
	if err := yamlv3.Unmarshal(document, &root); err != nil {
		return err
	}
	size := yamlSize{limits: l}
	return size.add(&root)
}

// yamlSize is how large a document is so far.
type yamlSize struct {
	limits        YAMLLimits
	values, bytes int
}

// add fails as soon as a limit is passed, so it also ends on an alias that contains itself.
func (s *yamlSize) add(node *yamlv3.Node) error {
	s.values++
	s.bytes += len(node.Value)
	switch {
	case s.values > s.limits.Values:
		return fmt.Errorf("%s has more than the limit of %d keys and values, counting each use of an alias",
			s.limits.Subject, s.limits.Values)
	case s.bytes > s.limits.MiB<<20:
		return fmt.Errorf("with its aliases expanded, %s is larger than the limit of %d MiB",
			s.limits.Subject, s.limits.MiB)
	case node.Kind == yamlv3.AliasNode:
		return s.add(node.Alias)
	}
	for i, child := range node.Content {
		before := s.bytes
		if err := s.add(child); err != nil {
			return err
		}
		isKey := node.Kind == yamlv3.MappingNode && i%2 == 0
		if isKey && s.bytes-before > s.limits.KeyLength {
			return fmt.Errorf("the key on line %d is longer than the limit of %d bytes", child.Line, s.limits.KeyLength)
		}
	}
	return nil
}

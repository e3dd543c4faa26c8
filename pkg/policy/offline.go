package policy

import (
	"slices"

	"mooring.dev/mooring/cloud"
)

// MayGrantByOtherName reports whether the namespace has a grant that could mean the reference by
// a name that only the cloud knows.
func (p Policy) MayGrantByOtherName(namespace string, reference cloud.NamedReference) bool {
	if reference.OtherName == nil {
		return false
	}
	mayMean := func(entry Entry) bool {
		return entry.grants(namespace) && slices.ContainsFunc(entry.Match, reference.OtherName.MatchString)
	}
	for _, section := range p.sections() {
		if section.kind == reference.Kind && slices.ContainsFunc(section.entries, mayMean) {
			return true
		}
	}
	return false
}

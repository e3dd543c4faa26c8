package config

import (
	"errors"
	"fmt"
	"strings"

	"mooring.dev/mooring/pkg/input"
)

// These limits are far above what any real config needs.
const (
	maxFileSize = 1 << 20
	// maxValues counts keys, values and list items, after aliases are expanded.
	maxValues    = 50_000
	maxKeyLength = 256
	// The INI limits do not count comments or blank lines.
	maxINILines      = 1000
	maxINILineLength = 4096

	// maxMessages and maxMessageLength keep a report readable.
	maxMessages      = 30
	maxMessageLength = 1000
)

var yamlLimits = input.YAMLLimits{Subject: "the config", Values: maxValues, MiB: 1, KeyLength: maxKeyLength}

func checkINISize(text string) error {
	settings := 0
	number := 0
	for line := range strings.Lines(text) {
		number++
		line = strings.TrimSpace(line)
		if line == "" || line[0] == '#' || line[0] == ';' {
			continue
		}
		settings++
		if settings > maxINILines {
			return fmt.Errorf("the INI file has more than the limit of %d lines of settings", maxINILines)
		}
		if len(line) > maxINILineLength {
			return fmt.Errorf("line %d is longer than the limit of %d bytes", number, maxINILineLength)
		}
	}
	return nil
}

// joinFaults joins the first faults, each cut to a readable length, and counts the rest.
func joinFaults(faults ...error) error {
	all := Faults(errors.Join(faults...))
	if len(all) > maxMessages {
		rest := fmt.Errorf("and %d more faults; correct those above first", len(all)-maxMessages)
		all = append(all[:maxMessages], rest)
	}
	for i, fault := range all {
		if len(fault.Error()) > maxMessageLength {
			all[i] = fmt.Errorf("%.*s... (cut short)", maxMessageLength, fault.Error())
		}
	}
	return errors.Join(all...)
}

// firstNotices keeps the first notices, and counts the rest.
func firstNotices(notices []string) []string {
	if len(notices) <= maxMessages {
		return notices
	}
	rest := fmt.Sprintf("%d more settings have no effect", len(notices)-maxMessages)
	return append(notices[:maxMessages], rest)
}

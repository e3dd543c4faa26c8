package manifest

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	utilyaml "k8s.io/apimachinery/pkg/util/yaml"

	"mooring.dev/mooring/pkg/input"
)

var (
	yamlLimits = input.YAMLLimits{Subject: "a document", Values: 2_000_000, MiB: maxFileMiB, KeyLength: 1024}
	// mayHoldService spares the parsing of other documents, which may be huge, or templates.
	mayHoldService = regexp.MustCompile(`kind["']?\s*:\s*[^\n,]*\bService(List)?\b`)
	helmSource     = regexp.MustCompile(`(?m)^# Source: (\S+)$`)
)

// maxListDepth is how deep lists may lie within lists.
const maxListDepth = 8

// readDocuments reads YAML documents, or a stream of JSON values.
func readDocuments(file, text string) []Item {
	var items []Item
	documents := utilyaml.NewYAMLReader(bufio.NewReader(strings.NewReader(text)))
	for number := 1; ; number++ {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return items
		}
		if err != nil {
			return append(items, unreadable(file, err)...)
		}
		if !bytes.Contains(document, []byte("Service")) || !mayHoldService.Match(document) {
			continue
		}

		found, err := readDocument(document)
		if err != nil {
			found = append(found, Item{Faults: []error{explainDocument(number, document, err)}})
		}
		for _, item := range found {
			item.File = file
			if source := helmSource.FindSubmatch(document); source != nil {
				item.File = fmt.Sprintf("%s (%s)", source[1], file)
			}
			items = append(items, item)
		}
	}
}

func readDocument(document []byte) ([]Item, error) {
	// Only an alias can make a document larger than its text.
	if bytes.Contains(document, []byte("*")) && !startsWithJSON(document) {
		if err := yamlLimits.Check(document); err != nil {
			return nil, err
		}
	}
	var items []Item
	decoder := utilyaml.NewYAMLOrJSONDecoder(bytes.NewReader(document), len(document))
	for {
		var value json.RawMessage
		err := decoder.Decode(&value)
		if errors.Is(err, io.EOF) {
			return items, nil
		}
		if err != nil {
			return items, err
		}
		found, err := servicesIn(value, "", 0)
		items = append(items, found...)
		if err != nil {
			return items, err
		}
	}
}

func startsWithJSON(document []byte) bool {
	var first json.RawMessage
	return json.NewDecoder(bytes.NewReader(document)).Decode(&first) == nil
}

func explainDocument(number int, document []byte, err error) error {
	if bytes.Contains(document, []byte("{{")) {
		return fmt.Errorf("document %d looks like a template; check the output of `helm template` with -f -", number)
	}
	return fmt.Errorf("document %d: %.300w", number, err)
}

// object is as much of any object as tells whether it is a Service or a list.
type object struct {
	APIVersion string            `json:"apiVersion"`
	Kind       string            `json:"kind"`
	Items      []json.RawMessage `json:"items"`
}

// servicesIn looks into lists and arrays. The items of a ServiceList do not state their kind.
func servicesIn(value json.RawMessage, listKind string, depth int) ([]Item, error) {
	if depth > maxListDepth {
		return nil, fmt.Errorf("it has lists within lists, past the limit of %d", maxListDepth)
	}
	var found object
	var into any = &found
	if bytes.HasPrefix(value, []byte("[")) {
		found.Kind = "List"
		into = &found.Items
	}
	// What has another shape is no Kubernetes object, and so no Service.
	_ = json.Unmarshal(value, into)

	// Knative has a kind Service too. Such a group has a dot in its name.
	isCore := !strings.Contains(found.APIVersion, ".")
	switch {
	case found.Kind == "Service" && isCore, found.Kind == "" && listKind == "ServiceList":
		return []Item{decodeService(value)}, nil
	case !strings.HasSuffix(found.Kind, "List") || !isCore:
		return nil, nil
	}
	var items []Item
	for _, member := range found.Items {
		services, err := servicesIn(member, found.Kind, depth+1)
		items = append(items, services...)
		if err != nil {
			return items, err
		}
	}
	return items, nil
}

package config

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"strings"

	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/cloud/annotation"
)

type mapping map[string]json.RawMessage

// parseYAML returns the file's one document.
func parseYAML(text string) (mapping, error) {
	var found mapping
	for documents := utilyaml.NewYAMLReader(bufio.NewReader(strings.NewReader(text))); ; {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return found, nil
		} else if err != nil {
			return nil, err
		}
		if err := yamlLimits.Check(document); err != nil {
			return nil, explainSpaces(err, text)
		}
		asJSON, err := yaml.YAMLToJSONStrict(document)
		if err != nil {
			// The library gives each repeated key a line, and an error is shown on one.
			return nil, errors.New(strings.NewReplacer(":\n  ", ": ", "\n  ", "; ").Replace(err.Error()))
		}
		var keys mapping
		if json.Unmarshal(asJSON, &keys) != nil {
			return nil, errors.New("the file must be a YAML mapping such as `provider: aws`, " +
				"or an INI file that begins with [Global]")
		}
		if len(keys) > 0 && len(found) > 0 {
			return nil, errors.New("the file holds more than one YAML document; merge them")
		} else if len(keys) > 0 {
			found = keys
		}
	}
}

// explainSpaces adds to a syntax error the causes that an editor does not show.
func explainSpaces(err error, text string) error {
	switch {
	case strings.Contains(text, "\u00a0"):
		return fmt.Errorf("%w (the file has non-breaking spaces; YAML needs plain ones)", err)
	case strings.Contains(text, "\n\t"):
		return fmt.Errorf("%w (the file is indented with tabs; YAML needs spaces)", err)
	}
	return err
}

// decode fills in the config and the drivers, and says which have a section.
func (c *Config) decode(document mapping, drivers []cloud.Driver) ([]cloud.Provider, error) {
	var sections []cloud.Provider
	targets := fieldsOf(reflect.ValueOf(c).Elem())
	for _, driver := range drivers {
		targets[string(driver.Provider())] = reflect.ValueOf(driver).Elem()
		if _, present := document[string(driver.Provider())]; present {
			sections = append(sections, driver.Provider())
		}
	}
	return sections, decodeFields("", document, targets)
}

// decodeFields goes key by key, because a decoder stops at its first bad value and
// users should hear of them all.
func decodeFields(path string, document mapping, targets map[string]reflect.Value) error {
	var faults []error
	for _, key := range slices.Sorted(maps.Keys(document)) {
		if target, known := targets[key]; known {
			faults = append(faults, decodeValue(path+key, document[key], target))
		} else if guess := annotation.Closest(key, slices.Sorted(maps.Keys(targets))); guess != "" {
			faults = append(faults, fmt.Errorf("unknown key %q; did you mean %q?", path+key, guess))
		} else {
			faults = append(faults, fmt.Errorf("unknown key %q; allowed here: %s", path+key,
				strings.Join(slices.Sorted(maps.Keys(targets)), ", ")))
		}
	}
	return errors.Join(faults...)
}

func decodeValue(path string, raw json.RawMessage, target reflect.Value) error {
	if string(raw) == "null" && target.Kind() == reflect.Slice {
		// For namespaces, "none" and "not given" are opposites.
		return fmt.Errorf("%s has no value; write [] for an empty list, or remove the key", path)
	}
	var document mapping
	var items []json.RawMessage
	listOfMappings := target.Kind() == reflect.Slice && len(fieldsOf(reflect.New(target.Type().Elem()).Elem())) > 0
	if listOfMappings && json.Unmarshal(raw, &items) == nil {
		target.Set(reflect.MakeSlice(target.Type(), len(items), len(items)))
		var faults []error
		for i, item := range items {
			faults = append(faults, decodeValue(fmt.Sprintf("%s[%d]", path, i), item, target.Index(i)))
		}
		return errors.Join(faults...)
	}
	nested := json.Unmarshal(raw, &document) == nil && document != nil
	switch fields := fieldsOf(target); {
	case nested && len(fields) > 0:
		return decodeFields(path+".", document, fields)
	case nested && target.Kind() == reflect.Map:
		target.Set(reflect.MakeMap(target.Type()))
		var faults []error
		for _, key := range slices.Sorted(maps.Keys(document)) {
			if key == "true" || key == "false" {
				faults = append(faults, fmt.Errorf(
					"%s has a name that is read as %s; put names such as on, off, y and n in quotes", path, key))
			}
			item := reflect.New(target.Type().Elem()).Elem()
			faults = append(faults, decodeValue(path+"."+key, document[key], item))
			target.SetMapIndex(reflect.ValueOf(key).Convert(target.Type().Key()), item)
		}
		return errors.Join(faults...)
	}
	// A half-read value would cause further, misleading faults.
	value := reflect.New(target.Type())
	value.Elem().Set(target)
	decoder := json.NewDecoder(bytes.NewReader(raw))
	decoder.DisallowUnknownFields()
	if decoder.Decode(value.Interface()) != nil {
		if len(fieldsOf(target)) > 0 {
			// Do not print the value: it may be a token that was pasted in the wrong place.
			return fmt.Errorf("%s must be a mapping", path)
		}
		return fmt.Errorf("%s is read as %.200s; allowed: %s", path, raw, describeType(target.Type()))
	}
	target.Set(value.Elem())
	return nil
}

// fieldsOf returns a struct's settable fields by their JSON names.
func fieldsOf(value reflect.Value) map[string]reflect.Value {
	fields := map[string]reflect.Value{}
	if value.Kind() == reflect.Struct {
		for _, field := range reflect.VisibleFields(value.Type()) {
			if name := keyOf(field); name != "" {
				fields[name] = value.FieldByIndex(field.Index)
			}
		}
	}
	return fields
}

func keyOf(field reflect.StructField) string {
	name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
	if name == "-" || !field.IsExported() {
		return ""
	}
	return name
}

func describeType(t reflect.Type) string {
	switch {
	case t.Name() == "Duration":
		return "a duration, such as 30s or 5m"
	case t == reflect.TypeFor[netip.Prefix]():
		return "a CIDR"
	}
	switch t.Kind() {
	case reflect.Pointer:
		return describeType(t.Elem())
	case reflect.String:
		return "text (in quotes, if it looks like a number or yes/no)"
	case reflect.Bool:
		return "true or false"
	case reflect.Slice:
		return "a list, each " + describeType(t.Elem())
	case reflect.Map, reflect.Struct:
		return "a mapping"
	default:
		return "a number"
	}
}

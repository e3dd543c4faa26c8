// Package manifest finds the Services in Kubernetes manifests, as kubectl would read them.
package manifest

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"mooring.dev/mooring/pkg/input"
)

// Stdin is the path that stands for standard input.
const Stdin = "-"

const (
	stdinName  = "standard input"
	maxFileMiB = 64
)

// extensions are those of the files that are read in a folder.
var extensions = []string{".yaml", ".yml", ".json"}

// Item is a Service, or a fault in something that may be one.
type Item struct {
	// File is the path, with the template's name if Helm has given it.
	File string
	// Service is nil if the file or the document could not be read at all.
	Service *corev1.Service
	// Faults are why the API server would not take it.
	Faults []error
}

// Read returns the Services in a file, in a folder and all below it, or in Stdin.
func Read(path string, stdin io.Reader) []Item {
	if path == Stdin {
		return readStream(stdinName, stdin)
	}
	info, err := os.Stat(path)
	if err != nil {
		return unreadable(path, err)
	}
	if !info.IsDir() {
		return readFile(path)
	}
	return readFolder(path)
}

func readFolder(root string) []Item {
	var items []Item
	// The function below returns no error.
	_ = fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		path := filepath.Join(root, name)
		switch {
		case err != nil:
			items = append(items, unreadable(path, err)...)
		case entry.IsDir() && name != "." && strings.HasPrefix(entry.Name(), "."):
			return fs.SkipDir
		case !entry.IsDir() && slices.Contains(extensions, strings.ToLower(filepath.Ext(name))):
			items = append(items, readFile(path)...)
		}
		return nil
	})
	return items
}

func readFile(path string) []Item {
	file, err := os.Open(path)
	if err != nil {
		return unreadable(path, err)
	}
	defer file.Close()
	return readStream(path, file)
}

func readStream(name string, from io.Reader) []Item {
	text, err := input.Text(from, maxFileMiB<<20)
	if errors.Is(err, input.ErrTooLarge) {
		return unreadable(name, fmt.Errorf("it is larger than the limit of %d MiB; split it", maxFileMiB))
	}
	if err != nil {
		return unreadable(name, err)
	}
	if text == "" && name == stdinName {
		return unreadable(name, errors.New("it is empty; see whether the command before the pipe has failed"))
	}
	return readDocuments(name, text)
}

func unreadable(name string, err error) []Item {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return []Item{{File: name, Faults: []error{err}}}
}

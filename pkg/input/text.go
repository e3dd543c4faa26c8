// Package input reads what people hand to Mooring as files: however they were saved, and
// within limits.
package input

import (
	"errors"
	"io"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ErrTooLarge means that the input is past the caller's limit.
var ErrTooLarge = errors.New("larger than the limit")

// Text returns up to limit bytes as plain UTF-8 with LF line ends.
func Text(from io.Reader, limit int) (string, error) {
	plain := transform.NewReader(from, unicode.BOMOverride(unicode.UTF8.NewDecoder()))
	content, err := io.ReadAll(io.LimitReader(plain, int64(limit)+1))
	if err != nil {
		return "", err
	}
	if len(content) > limit {
		return "", ErrTooLarge
	}
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(content)), nil
}

package config

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"unicode"
)

var (
	referencePattern    = regexp.MustCompile(`\$?\$\{[^}]*\}?`)
	variableNamePattern = regexp.MustCompile(`^\$\{([A-Za-z_][A-Za-z0-9_]*)\}$`)
)

// expandEnv replaces each ${NAME} with the value of that environment variable. On error it returns
// text unchanged.
func expandEnv(text string) (string, error) {
	if strings.ContainsRune(text, unicode.ReplacementChar) {
		return text, errors.New("has bytes that are not UTF-8; save the file as UTF-8")
	}
	if strings.ContainsRune(strings.TrimSpace(text), '\u00a0') {
		return text, errors.New("has a no-break space; replace it with an ordinary space")
	}
	var err error
	expanded := referencePattern.ReplaceAllStringFunc(text, func(ref string) string {
		if strings.HasPrefix(ref, "$$") {
			return ref[1:]
		}
		match := variableNamePattern.FindStringSubmatch(ref)
		if match == nil {
			err = cmp.Or(err, errors.New("has a reference that is not ${NAME}; default values are not supported, and $${ produces a literal ${"))
			return ""
		}
		value, isSet := os.LookupEnv(match[1])
		if !isSet {
			err = cmp.Or(err, fmt.Errorf("needs $%s, which is not set; set it in the gateway's environment", match[1]))
		}
		return value
	})
	if err != nil {
		return text, err
	}
	return strings.TrimSpace(expanded), nil
}

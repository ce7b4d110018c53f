package config

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/dustin/go-humanize/english"
)

// suggestKey returns the hint for an unknown key. name is the unknown key, and key is the path of the
// mapping that contains it.
func (s mappingSchema) suggestKey(d *decoder, name, key string) string {
	closest, isTypo := findClosest(name, s.listNames())
	locations := d.newRootSchema(new(Config)).findKeyLocations(name, "")
	longerKeys := s.listKeysEndingIn(name)
	switch {
	case strings.Contains(name, ":"):
		return "put a space after the colon"
	case isTypo:
		d.failedKeys[joinKey(key, closest)] = true // so that the intended key is not also reported as missing
		return fmt.Sprintf("did you mean %q?", closest)
	case len(longerKeys) > 0 && (genericKeyHints[name] != "" || len(locations) == 0):
		return "did you mean " + english.WordSeries(longerKeys, "or") + "?"
	case genericKeyHints[name] != "":
		return genericKeyHints[name]
	case len(locations) > 0:
		return fmt.Sprintf("%q belongs %s", name, strings.Join(locations, " or "))
	}
	return "the keys here are " + strings.Join(s.listNames(), ", ")
}

// genericKeyHints holds hints for generic key names, such as "timeout". These names are valid in some
// sections, such as health, but a user who writes them elsewhere usually means another key.
var genericKeyHints = map[string]string{
	"timeout": `for upstreams, set "response_timeout" or "connect_timeout" under pools.NAME or pool_defaults; ` +
		`for clients, "head_timeout", "stall_timeout" or "idle_timeout" under limits`,
	"headers": `set "request_headers" or "response_headers" under routes[] or route_defaults, such as "response_headers: {set: {X-Frame-Options: DENY}}"`,
}

// listKeysEndingIn returns the quoted keys whose last word is word, such as "response_timeout" for "timeout".
func (s mappingSchema) listKeysEndingIn(word string) (keys []string) {
	for _, name := range s.listNames() {
		if strings.HasSuffix(name, "_"+word) {
			keys = append(keys, strconv.Quote(name))
		}
	}
	return keys
}

func suggestPool(name string, pools []string) string {
	if closest, isTypo := findClosest(name, pools); isTypo {
		return fmt.Sprintf("did you mean %q?", closest)
	}
	if len(pools) > 20 {
		return "add it under pools"
	}
	return "add it under pools, or use one of " + strings.Join(pools, ", ")
}

// findClosest returns the choice with the smallest edit distance from word, and whether the difference
// is small enough to be a typo.
func findClosest(word string, choices []string) (best string, isTypo bool) {
	if len(choices) == 0 || len(word) > maxKeyLength {
		return "", false
	}
	sortLetters := func(s string) string { return string(slices.Sorted(slices.Values([]rune(s)))) }
	computeDistance := func(choice string) int {
		distance := levenshtein.ComputeDistance(strings.ToLower(word), strings.ToLower(choice))
		if sortLetters(word) == sortLetters(choice) {
			return min(distance, 1) // transposed letters are one typo
		}
		return distance
	}
	minDistance := math.MaxInt
	for _, choice := range choices {
		if distance := computeDistance(choice); distance < minDistance {
			best, minDistance = choice, distance
		}
	}
	return best, minDistance <= max(1, len(best)/3)
}

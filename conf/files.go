package conf

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/BurntSushi/toml"
)

const (
	formatVersion    = 1
	maxSettingsBytes = 1 << 20
	maxBrackets      = 1000 // bounds the TOML parser's recursion
	siteFile         = "/etc/mpiyarn/config.toml"
	projectFile      = "mpiyarn.toml"
)

// Load lays given over the variables, the chosen profile and the settings
// files. It also returns a note for a file that it passed over.
func Load(given Values) (v Values, notes []string, err error) {
	env, err := fromEnvironment()
	if err != nil {
		return nil, nil, err
	}
	paths := []string{siteFile}
	if dir, err := os.UserConfigDir(); err == nil {
		paths = append(paths, filepath.Join(dir, "mpiyarn", "config.toml"))
	}
	// In a shared folder, someone else's file could choose what we run.
	if info, err := os.Stat(projectFile); err == nil && int(info.Sys().(*syscall.Stat_t).Uid) != os.Getuid() {
		notes = append(notes, "./"+projectFile+" is ignored, because it belongs to another user")
	} else if err == nil {
		paths = append(paths, projectFile)
	}

	files, profiles := Values{}, map[string]Values{}
	for _, path := range paths {
		text, err := readFile(path, maxSettingsBytes)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
			continue
		} else if err != nil {
			return nil, nil, err
		}
		top, named, err := parseTOML(lineEnds.Replace(text), path)
		if err != nil {
			return nil, nil, err
		}
		files = top.Over(files)
		for name, profile := range named {
			profiles[name] = profile.Over(profiles[name])
		}
	}
	given = given.Over(env)
	if name := given.Text("profile"); name != "" {
		profile, ok := profiles[strings.ToLower(name)]
		if !ok {
			return nil, nil, fmt.Errorf("no settings file has [profile.%s]; the profiles are %q", name, slices.Sorted(maps.Keys(profiles)))
		}
		files = profile.Over(files)
	}
	return given.Over(files), notes, nil
}

func fromEnvironment() (Values, error) {
	v := Values{}
	for _, s := range table {
		if text := os.Getenv(s.variable()); text != "" {
			if err := v.set(s, text, s.variable()); err != nil {
				return nil, fmt.Errorf("%s: %w", s.variable(), err)
			}
		}
	}
	return v, nil
}

func parseTOML(text, path string) (top Values, profiles map[string]Values, err error) {
	if strings.Count(text, "[")+strings.Count(text, "{") > maxBrackets || longestKey(text) > maxBrackets {
		return nil, nil, fmt.Errorf("%s: over %d tables, lists or parts of a key; is it the right file?", path, maxBrackets)
	}
	var tree map[string]any
	meta, err := toml.Decode(text, &tree)
	if parse := (toml.ParseError{}); errors.As(err, &parse) {
		return nil, nil, fmt.Errorf("%s:%d: %s (a setting looks like: memory = \"2G\")", path, parse.Position.Line, parse.Message)
	} else if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", path, err)
	}
	top, profiles = Values{}, map[string]Values{}
	lines, line := strings.Split(text, "\n"), 0
	for _, key := range meta.Keys() {
		name := key[len(key)-1]
		line = lineOf(lines, line, name)
		place := fmt.Sprintf("%s:%d", path, line+1)
		var value any = tree
		for _, part := range key {
			inner, _ := value.(map[string]any)
			value = inner[part]
		}
		_, isTable := value.(map[string]any)
		inProfile := strings.EqualFold(key[0], "profile")
		if inProfile && len(key) > 1 && profiles[strings.ToLower(key[1])] == nil {
			profiles[strings.ToLower(key[1])] = Values{}
		}
		switch {
		case inProfile && len(key) <= 2 && isTable:
		case inProfile && len(key) == 3:
			err = profiles[strings.ToLower(key[1])].setKey(name, value, place)
		case len(key) > 1 || isTable || inProfile:
			err = fmt.Errorf("%q is not expected; settings go at the top, or under [profile.NAME]", key.String())
		case strings.EqualFold(name, "version"):
			if fmt.Sprint(value) != fmt.Sprint(formatVersion) {
				err = fmt.Errorf("this mpiyarn reads settings of version %d, not %v; upgrade it", formatVersion, value)
			}
		default:
			err = top.setKey(name, value, place)
		}
		if err != nil {
			return nil, nil, fmt.Errorf("%s: %w", place, err)
		}
	}
	return top, profiles, nil
}

// longestKey returns the most dots that any line has before an equals sign.
func longestKey(text string) (dots int) {
	for line := range strings.Lines(text) {
		dots = max(dots, strings.Count(line[:strings.LastIndexAny(line, "=]")+1], "."))
	}
	return dots
}

// lineOf finds a key's line, which the TOML library keeps to itself.
func lineOf(lines []string, from int, key string) int {
	for i := from; i < len(lines); i++ {
		left, _, _ := strings.Cut(lines[i], "=")
		left, _, _ = strings.Cut(left, "#")
		if slices.Contains(strings.FieldsFunc(left, func(r rune) bool { return strings.ContainsRune(" \t.[]\"'", r) }), key) {
			return i
		}
	}
	return from
}

func (v Values) setKey(key string, value any, place string) error {
	name := strings.ReplaceAll(strings.ToLower(key), "_", "-")
	s, known := byName[name]
	var keys []string
	for _, other := range table {
		if !other.FlagOnly && (!known || s.FlagOnly) {
			keys = append(keys, other.Name)
		}
	}
	switch near := Nearest(name, keys); {
	case (!known || s.FlagOnly) && near != "":
		return fmt.Errorf("unknown key %q; did you mean %s?", key, near)
	case !known:
		return fmt.Errorf("unknown key %q; `mpiyarn config` lists the keys", key)
	case s.FlagOnly || s.Name == "profile":
		return fmt.Errorf("%s cannot be set in a file; give --%s", key, s.Name)
	case v.Has(s.Name):
		return fmt.Errorf("%s is already set, at %s", s.Name, v[s.Name].Source)
	}
	items, isList := value.([]any)
	if !isList {
		items = []any{value}
	}
	var texts []string
	for _, item := range items {
		switch item.(type) {
		case string, int64, float64, bool:
			texts = append(texts, strings.TrimSpace(fmt.Sprint(item)))
		default:
			return fmt.Errorf("%s: put the value in quotes", key)
		}
	}
	switch {
	case s.Arg == "LIST":
		texts = []string{strings.Join(texts, ",")}
	case isList && !s.Repeats:
		return fmt.Errorf("%s takes one value, not a list", key)
	}
	for _, text := range texts {
		if (s.Name == "hostfile" || s.Name == "keytab" || s.Name == "pool-state" || s.Name == "state-dir") && text != "" {
			text = besideFile(place, text)
		}
		if err := v.set(s, text, place); err != nil {
			return fmt.Errorf("%s: %w", key, err)
		}
	}
	return nil
}

// besideFile resolves a path as its writer meant it: from home, or from the settings file.
func besideFile(file, path string) string {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		return filepath.Join(os.Getenv("HOME"), rest)
	}
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(filepath.Dir(file), path)
}

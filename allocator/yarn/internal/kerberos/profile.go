package kerberos

import (
	"maps"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/jcmturner/gokrb5/v8/config"
	"github.com/jcmturner/gokrb5/v8/iana/etypeID"
)

// maxDepth bounds includes within includes.
const maxDepth = 5

// A profile holds the values of krb5.conf by their place, such as realms, EXAMPLE.ORG, kdc.
// gokrb5's own reader refuses Red Hat's stock file, follows no includes, and panics on a nested block.
type profile map[[3]string][]string

func (p profile) first(section, name string) string {
	return append(p[[3]string{section, name}], "")[0]
}

// included matches the names that MIT Kerberos reads from a folder.
var included = regexp.MustCompile(`^([\w-]+|[^.].*\.conf)$`)

func (p profile) read(path string, depth int) {
	if text, err := os.ReadFile(path); err == nil && depth > 0 {
		p.parse(string(text), func(path string) { p.read(path, depth-1) })
	}
}

// parse passes over what it does not understand, since kinit has accepted the file.
func (p profile) parse(text string, include func(path string)) {
	var place []string
	for line := range strings.Lines(strings.TrimPrefix(text, "\uFEFF")) {
		line = strings.TrimSpace(line)
		name, value, isRelation := strings.Cut(line, "=")
		name, value = strings.Trim(name, " \t*\""), strings.Trim(value, " \t\"")
		switch words := strings.Fields(line); {
		case line == "" || line[0] == '#' || line[0] == ';':
		case words[0] == "include" && !isRelation:
			include(strings.TrimSpace(line[len("include"):]))
		case words[0] == "includedir" && !isRelation:
			dir := strings.TrimSpace(line[len("includedir"):])
			entries, _ := os.ReadDir(dir)
			for _, entry := range entries {
				if included.MatchString(entry.Name()) {
					include(filepath.Join(dir, entry.Name()))
				}
			}
		case line[0] == '[':
			place = []string{strings.Trim(line, "[]*")}
		case line[0] == '}' && len(place) > 1:
			place = place[:len(place)-1]
		case isRelation && value == "{":
			place = append(place, name)
		case isRelation && len(place) > 0 && len(place) < 3:
			var key [3]string
			key[copy(key[:], place)] = name
			p[key] = append(p[key], value)
		}
	}
}

// config gives gokrb5 the settings that a client needs, with MIT's defaults.
func (p profile) config() *config.Config {
	c := config.New()
	d := &c.LibDefaults
	d.DefaultRealm = p.first("libdefaults", "default_realm")
	d.DNSLookupKDC = !slices.Contains([]string{"false", "no", "n", "off", "nil", "0"}, strings.ToLower(p.first("libdefaults", "dns_lookup_kdc")))
	if limit, err := strconv.Atoi(p.first("libdefaults", "udp_preference_limit")); err == nil {
		d.UDPPreferenceLimit = max(limit, 1) // which means TCP
	}
	// All kinds of AES are offered, and the KDC picks one that the site allows.
	aes := []int32{etypeID.AES256_CTS_HMAC_SHA1_96, etypeID.AES128_CTS_HMAC_SHA1_96, etypeID.AES256_CTS_HMAC_SHA384_192, etypeID.AES128_CTS_HMAC_SHA256_128}
	d.DefaultTktEnctypeIDs, d.DefaultTGSEnctypeIDs, d.PermittedEnctypeIDs = aes, aes, aes
	for _, key := range slices.SortedFunc(maps.Keys(p), func(a, b [3]string) int { return slices.Compare(a[:], b[:]) }) {
		switch {
		case key[0] == "domain_realm" && key[2] == "":
			c.DomainRealm[strings.ToLower(key[1])] = p[key][0]
		case key[0] == "realms" && key[2] == "kdc":
			realm := config.Realm{Realm: key[1]}
			for _, kdc := range p[key] {
				kdc = append(strings.Fields(kdc), "")[0] // a comment may follow
				if _, _, err := net.SplitHostPort(kdc); err != nil {
					kdc = net.JoinHostPort(strings.Trim(kdc, "[]"), "88")
				}
				realm.KDC = append(realm.KDC, kdc)
			}
			c.Realms = append(c.Realms, realm)
		}
	}
	return c
}

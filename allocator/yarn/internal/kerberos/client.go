// Package kerberos logs in with the user's ticket or keytab.
package kerberos

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/jcmturner/gokrb5/v8/client"
	"github.com/jcmturner/gokrb5/v8/config"
	"github.com/jcmturner/gokrb5/v8/credentials"
	"github.com/jcmturner/gokrb5/v8/keytab"
	"github.com/jcmturner/gokrb5/v8/types"
	"github.com/mpiyarn/mpiyarn/allocator"
)

// An Identity says whose credentials to use. The zero value is the ticket from kinit.
type Identity struct{ Keytab, Principal string }

func refusef(format string, args ...any) *allocator.Error {
	return allocator.Errorf(allocator.Refused, format, args...)
}

// Client reads the credentials afresh, so that a long job finds a renewed ticket.
func (id Identity) Client() (c *client.Client, err error) {
	path := cmp.Or(os.Getenv("KRB5_CONFIG"), "/etc/krb5.conf")
	var text string
	for _, file := range filepath.SplitList(path) {
		text += readConfig(file, 5)
	}
	settings, err := config.NewFromString(text)
	if _, tolerable := errors.AsType[config.UnsupportedDirective](err); text == "" || err != nil && !tolerable {
		return nil, refusef("the cluster uses Kerberos, and %s cannot be read: %v", path, cmp.Or(err, fs.ErrNotExist)).Hintf("set KRB5_CONFIG to the site's krb5.conf")
	}
	if id.Keytab != "" {
		return id.fromKeytab(settings)
	}
	name := os.Getenv("KRB5CCNAME")
	if m := cacheSetting.FindStringSubmatch(text); name == "" && m != nil {
		name = strings.ReplaceAll(m[1], "%{uid}", strconv.Itoa(os.Getuid()))
	}
	return fromCache(cmp.Or(name, fmt.Sprint("/tmp/krb5cc_", os.Getuid())), settings)
}

var (
	cacheSetting = regexp.MustCompile(`(?m)^\s*default_ccache_name\s*=\s*(\S+)`)
	include      = regexp.MustCompile(`(?m)^include(dir)?\s+(\S+)`)
)

// readConfig puts included files in place, which gokrb5 does not.
func readConfig(path string, depth int) string {
	text, err := os.ReadFile(path)
	if err != nil || depth == 0 {
		return ""
	}
	return include.ReplaceAllStringFunc(string(text), func(line string) (included string) {
		m := include.FindStringSubmatch(line)
		files := []string{m[2]}
		if m[1] != "" {
			files, _ = filepath.Glob(filepath.Join(m[2], "*"))
		}
		for _, file := range files {
			included += readConfig(file, depth-1)
		}
		return included
	}) + "\n"
}

func (id Identity) fromKeytab(settings *config.Config) (*client.Client, error) {
	if id.Principal == "" {
		return nil, refusef("--keytab needs --principal").Hintf("`klist -k %s` lists the principals", id.Keytab)
	}
	data, err := os.ReadFile(id.Keytab)
	if err != nil {
		return nil, refusef("read the keytab: %v", err)
	}
	table := keytab.New()
	if guard(func() error { return table.Unmarshal(data) }) != nil { // its error would quote the keys
		return nil, refusef("%s is not a keytab", id.Keytab).Hintf("check it with `klist -k`")
	}
	name, realm, _ := strings.Cut(id.Principal, "@")
	c := client.NewWithKeytab(name, cmp.Or(realm, settings.LibDefaults.DefaultRealm), table, settings, client.DisablePAFXFAST(true))
	if err := c.Login(); err != nil {
		return nil, refusef("log in as %s with %s: %v", id.Principal, id.Keytab, err).Hintf("try `kinit -kt %s %s`", id.Keytab, id.Principal)
	}
	return c, nil
}

func fromCache(name string, settings *config.Config) (*client.Client, error) {
	const kinit = "run kinit, or give --keytab and --principal"
	kind, path, typed := strings.Cut(name, ":")
	if !typed {
		kind, path = "FILE", name
	}
	if kind != "FILE" {
		return nil, refusef("the Kerberos ticket cache is of type %s, and mpiyarn reads only files", kind).
			Hintf("get a file cache: export KRB5CCNAME=FILE:/tmp/krb5cc_%d; kinit", os.Getuid())
	}
	var cache *credentials.CCache
	err := guard(func() (err error) { cache, err = credentials.LoadCCache(path); return err })
	if errors.Is(err, fs.ErrNotExist) {
		return nil, refusef("the cluster uses Kerberos, and there is no ticket in %s", path).Hintf(kinit)
	} else if err != nil {
		return nil, refusef("the Kerberos ticket cache %s cannot be read: %v", path, err).Hintf(kinit)
	}
	granting, ok := cache.GetEntry(types.NewPrincipalName(2, "krbtgt/"+cache.GetClientRealm()))
	if ok && time.Now().After(granting.EndTime) {
		return nil, refusef("the Kerberos ticket in %s expired at %s", path, granting.EndTime.Format(time.DateTime)).Hintf(kinit)
	}
	c, err := client.NewFromCCache(cache, settings, client.DisablePAFXFAST(true))
	if err != nil {
		return nil, refusef("the Kerberos ticket in %s cannot be used: %v", path, err).Hintf(kinit)
	}
	return c, nil
}

// guard is for gokrb5's readers, which index past the end of a damaged file.
func guard(read func() error) (err error) {
	defer func() {
		if recover() != nil {
			err = errors.New("it is damaged")
		}
	}()
	return read()
}

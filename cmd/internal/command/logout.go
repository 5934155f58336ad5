package command

import (
	"context"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"
)

// logout is what would happen to a detached job when its user logs out.
type logout struct {
	finding string
	fix     string   // set if the job would be killed
	wrapper []string // what to start the launcher with, so that it is not
}

func systemd(argv ...string) (string, bool) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	out, err := exec.CommandContext(ctx, argv[0], argv[1:]...).Output()
	return strings.TrimSpace(string(out)), err == nil
}

// surviveLogout deals with systemd-logind's KillUserProcesses. A scope under a
// lingering user manager outlives the session. With enable set, it turns lingering on if that is allowed.
func surviveLogout(enable bool) logout {
	const login = "org.freedesktop.login1"
	safe := logout{finding: "jobs go on after you log out"}
	if os.Getenv("XDG_SESSION_ID") == "" {
		return safe
	}
	if kills, _ := systemd("busctl", "get-property", login, "/org/freedesktop/login1", login+".Manager", "KillUserProcesses"); kills != "b true" {
		return safe
	}
	lingers, _ := systemd("loginctl", "show-user", strconv.Itoa(os.Getuid()), "--property=Linger", "--value")
	allowed := lingers == "yes"
	if !allowed && enable {
		_, allowed = systemd("loginctl", "--no-ask-password", "enable-linger")
	}
	scope := []string{"systemd-run", "--user", "--scope", "--quiet", "--collect"}
	if allowed {
		if _, works := systemd(append(scope, "true")...); works {
			return logout{finding: "logging out kills processes here, so jobs run under your lingering user service", wrapper: scope}
		}
	}
	return logout{
		finding: "this host kills your processes when you log out, and that would end the job",
		fix:     "stay logged in, or have `loginctl enable-linger " + os.Getenv("USER") + "` run, by an administrator if need be",
	}
}

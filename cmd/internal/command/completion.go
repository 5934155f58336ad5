package command

import (
	_ "embed"
	"fmt"
	"strings"

	"github.com/mpiyarn/mpiyarn/conf"
)

func completion(c *call) error {
	var names, cases, fish []string
	for _, cmd := range commands() {
		var flags []string
		for _, s := range conf.Settings(cmd.scope) {
			flags = append(flags, "--"+s.Name)
			fish = append(fish, fmt.Sprintf("complete -c mpiyarn -n '__fish_seen_subcommand_from %s' -l %s -d %q", cmd.name, s.Name, strings.ReplaceAll(s.Help, "$", "")))
		}
		names = append(names, cmd.name)
		cases = append(cases, fmt.Sprintf("    %s) flags='%s' ;;", cmd.name, strings.Join(flags, " ")))
		fish = append(fish, fmt.Sprintf("complete -c mpiyarn -f -n __fish_use_subcommand -a %s -d %q", cmd.name, cmd.summary))
	}
	switch shell := c.args[0]; shell {
	case "bash":
		fmt.Fprintf(c.out, bashCompletion, strings.Join(cases, "\n"), strings.Join(names, " "))
	case "zsh":
		fmt.Fprintf(c.out, zshCompletion, strings.Join(cases, "\n"), strings.Join(names, " "))
	case "fish":
		fmt.Fprintln(c.out, strings.Join(fish, "\n"))
	default:
		return usagef("there is completion for bash, zsh and fish, not %q", shell)
	}
	return nil
}

const bashCompletion = `_mpiyarn() {
  local word=${COMP_WORDS[COMP_CWORD]} flags=
  case ${COMP_WORDS[1]} in
%s
  esac
  if ((COMP_CWORD == 1)); then
    mapfile -t COMPREPLY < <(compgen -W '%s' -- "$word")
  elif [[ $word == -* ]]; then
    mapfile -t COMPREPLY < <(compgen -W "$flags" -- "$word")
  fi
}
complete -o default -F _mpiyarn mpiyarn
`

const zshCompletion = `#compdef mpiyarn
_mpiyarn() {
  local flags=
  case $words[2] in
%s
  esac
  if ((CURRENT == 2)); then
    compadd %s
  elif [[ $PREFIX == -* ]]; then
    compadd -- ${=flags}
  else
    _files
  fi
}
if [[ $funcstack[1] == _mpiyarn ]]; then _mpiyarn "$@"; else compdef _mpiyarn mpiyarn; fi
`

package command

import (
	_ "embed"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/cpuguy83/go-md2man/v2/md2man"
	"github.com/mpiyarn/mpiyarn/cmd/internal/show"
	"github.com/mpiyarn/mpiyarn/conf"
)

// facts is the part of the reference that no table of the code holds. Tests compare it with the code.
//
//go:embed facts.md
var facts string

func spellings(s conf.Setting) (all []string) {
	for _, alias := range s.Aliases {
		if len(alias) <= 3 {
			all = append(all, "-"+alias)
		}
	}
	return append(all, "--"+s.Name)
}

func explanation(s conf.Setting) string {
	if s.Default != "" && s.Default != "0" {
		return fmt.Sprintf("%s (default %s)", s.Help, s.Default)
	} else if s.Repeats {
		return s.Help + " (repeats)"
	}
	return s.Help
}

func (cmd command) usage() string {
	if cmd.scope == 0 {
		return "mpiyarn " + cmd.name + " " + cmd.args
	}
	return strings.TrimSpace("mpiyarn " + cmd.name + " [FLAGS] " + cmd.args)
}

func (cmd command) help() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s\n  %s\n\nExample:\n  %s\n", cmd.usage(), cmd.summary, cmd.example)
	var rows [][]any
	for _, s := range conf.Settings(cmd.scope) {
		flag := fmt.Sprintf("  %s %s", strings.Join(spellings(s), ", "), s.Arg)
		if len(flag) > 36 {
			rows, flag = append(rows, []any{flag}), ""
		}
		rows = append(rows, []any{fmt.Sprintf("%-36s  %s", flag, explanation(s))})
	}
	if len(rows) > 0 {
		text.WriteString("\nFlags:\n")
		show.Table(&text, rows)
	}
	return text.String()
}

func reference() string {
	var text strings.Builder
	cell := strings.NewReplacer("|", `\|`).Replace
	text.WriteString("## Commands\n\n| Command | Does | Example |\n|---|---|---|\n")
	for _, cmd := range commands() {
		fmt.Fprintf(&text, "| `%s` | %s | `%s` |\n", cell(strings.TrimSpace(cmd.name+" "+cmd.args)), cmd.summary, cell(cmd.example))
	}
	text.WriteString("\n## Flags\n\n`mpiyarn COMMAND --help` lists those of one command. A flag marked * is not a setting.\n\n| Flag | Also | Meaning |\n|---|---|---|\n")
	for _, s := range conf.Settings(^conf.Scope(0)) {
		mark, aliases := "", ""
		if s.FlagOnly {
			mark = " *"
		}
		for _, alias := range s.Aliases {
			aliases += fmt.Sprintf("`%s%s` ", "--"[:min(max(len(alias)-2, 1), 2)], alias)
		}
		fmt.Fprintf(&text, "| `%s`%s | %s| %s |\n", cell(strings.TrimSpace("--"+s.Name+" "+s.Arg)), mark, aliases, explanation(s))
	}
	return text.String() + "\n" + facts
}

func manual(c *call) error {
	switch format := append(c.args, "markdown")[0]; format {
	case "markdown":
		fmt.Print("# Reference\n\nThis page is what `mpiyarn manual` prints.\n\n" + reference())
	case "man":
		page := "% mpiyarn 1\n\n# NAME\nmpiyarn - launch MPI programs on YARN, Slurm, SSH hosts or this machine\n\n# SYNOPSIS\n**mpiyarn** COMMAND [FLAGS] [ARGS]\n\n" + asParagraphs(reference())
		_, _ = os.Stdout.Write(md2man.Render([]byte(page)))
	default:
		return usagef("the manual comes as markdown or man, not %q", format)
	}
	return nil
}

// asParagraphs turns tables into lists of definitions, which fit any terminal.
func asParagraphs(markdown string) string {
	var text strings.Builder
	lines := strings.Split(markdown, "\n")
	for i, line := range lines {
		switch {
		case strings.HasPrefix(line, "|---"), i+1 < len(lines) && strings.HasPrefix(lines[i+1], "|---"):
		case strings.HasPrefix(line, "| "):
			cells := slices.DeleteFunc(strings.Split(strings.ReplaceAll(line, `\|`, "\x00"), "|"), func(cell string) bool { return strings.TrimSpace(cell) == "" })
			text.WriteString(strings.ReplaceAll(fmt.Sprintf("%s\n:%s\n\n", strings.TrimSpace(cells[0]), strings.Join(cells[1:], "")), "\x00", "|"))
		default:
			text.WriteString(line + "\n")
		}
	}
	return text.String()
}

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
		fmt.Printf(bashCompletion, strings.Join(cases, "\n"), strings.Join(names, " "))
	case "zsh":
		fmt.Printf(zshCompletion, strings.Join(cases, "\n"), strings.Join(names, " "))
	case "fish":
		fmt.Println(strings.Join(fish, "\n"))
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

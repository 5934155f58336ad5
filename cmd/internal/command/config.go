package command

import (
	"cmp"

	"github.com/mpiyarn/mpiyarn/cmd/internal/setting"
	"github.com/mpiyarn/mpiyarn/cmd/internal/show"
	"github.com/mpiyarn/mpiyarn/conf"
)

func config(c *call) error {
	type entry struct {
		Value  any    `json:"value"`
		Source string `json:"source"`
	}
	all, rows := map[string]entry{}, [][]any{{"SETTING", "VALUE", "SOURCE"}}
	for _, s := range conf.Settings(^conf.Scope(0)) {
		if s.FlagOnly {
			continue
		}
		e := entry{c.values.Text(s.Name), cmp.Or(c.values[s.Name].Source, "default")}
		if s.Repeats {
			e.Value = append([]string{}, c.values.List(s.Name)...)
		}
		all[s.Name], rows = e, append(rows, []any{s.Name, e.Value, e.Source})
	}
	if setting.JSON.In(c.values) {
		return c.printJSON(all)
	}
	show.Table(c.out, rows)
	return nil
}

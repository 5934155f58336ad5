package pool

import "testing"

func TestBusyServersAreTold(t *testing.T) {
	const early = "kex_exchange_identification: Connection closed by remote host Connection closed by UNKNOWN port 65535"
	for words, want := range map[string][2]error{ // directly, and through a proxy
		"ssh_exchange_identification: read: Connection reset by peer": {errDropped, errClosed},
		"Connection closed by 10.0.0.1 port 22":                       {errClosed, errClosed},
		early + " " + early:                                           {errDropped, errDropped},
		"channel 0: open failed: connect failed " + early:             {errDropped, nil},
		"Account expired. Connection closed by 10.0.0.1 port 22":      {nil, nil},
		"me@a: Permission denied (publickey).":                        {nil, nil},
	} {
		if got := [2]error{whyClosed(words, false), whyClosed(words, true)}; got != want {
			t.Errorf("%s: got %v", words, got)
		}
	}
}

(* Scenarios in which OCaml threads wait. README.md describes the commands. *)

let read_count = ref 0

let[@inline never] read_settings mutex =
  Mutex.lock mutex;
  incr read_count

let start_scenario = function
  | "lock" ->
    let mutex = Mutex.create () in
    Mutex.lock mutex;
    for _ = 1 to 4 do ignore (Thread.create read_settings mutex) done
  | scenario -> failwith ("unknown scenario: " ^ scenario)

let () =
  try
    while true do
      start_scenario (read_line ());
      print_endline "started"
    done
  with End_of_file -> Unix._exit 0

(* Reaches burn_cpu through direct, mutually recursive and closure tail calls. *)
let[@inline never] burn_cpu n =
  let sum = ref 0 in
  for i = 1 to n do sum := Sys.opaque_identity (!sum + i) done;
  !sum

let[@inline never] settle_entry n = burn_cpu (n + 1)

type entry = Debit | Credit | Fee | Refund | Void

let[@inline never] reconcile_entry entry n =
  settle_entry (match entry with
    | Debit -> n + 1 | Credit -> n - 2 | Fee -> n lor 3 | Refund -> n lxor 4 | Void -> n land max_int)

(* The exception handlers prevent inlining; the attribute is ignored in a recursive group. *)
let rec decrement_counter n = check_counter (try Sys.opaque_identity n - 1 with Exit -> 0)
and check_counter n =
  if (try Sys.opaque_identity n with Exit -> 0) > 0 then decrement_counter n else burn_cpu 100_000

let[@inline never] take_dead_branch n = burn_cpu (n + 2)
let[@inline never] apply_closure f n = if n < 0 then take_dead_branch n else f n

let[@inline never] run_chain () = 1 + reconcile_entry (Sys.opaque_identity Fee) 100_000
let[@inline never] run_loop () = 1 + decrement_counter 5
let[@inline never] run_closure () = 1 + apply_closure (Sys.opaque_identity burn_cpu) 100_000

let () =
  while Sys.time () < 0.2 do
    ignore (Sys.opaque_identity (run_chain () + run_loop () + run_closure ()))
  done

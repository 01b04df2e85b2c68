(* Uses CPU time under recursion, in C, and in a callback from C. *)
let[@inline never] leaf n =
  let sum = ref 0 in
  for i = 1 to n do sum := Sys.opaque_identity (!sum + i) done;
  !sum

let[@inline never] rec recurse remaining =
  if remaining = 0 then leaf 300_000 else 1 + recurse (remaining - 1)

let text = String.make 100_000 'x'
let[@inline never] via_c () = String.length (Digest.string text) + 1
let[@inline never] finaliser _ = ignore (Sys.opaque_identity (leaf 300_000 + 1))

let[@inline never] via_callback () =
  Gc.finalise finaliser (Sys.opaque_identity (ref 0));
  Gc.full_major ();
  1

let () =
  (* The recorder attaches its BPF program after it reads the first sample. *)
  ignore (leaf 10_000_000);
  ignore (Sys.command (Sys.getenv "FLUSH_COMMAND"));
  for _ = 1 to 500 do
    ignore (Sys.opaque_identity (recurse 200 + via_c () + via_callback ()))
  done
